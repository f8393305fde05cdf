from tests.compatibility import surface


def test_nothing_public_has_gone_or_changed_and_nothing_new_is_unrecorded():
    current, promised = surface.current(), surface.promised()
    assert sorted(promised - current) == [], "Programs rely on these."
    assert sorted(current - promised) == [], "Run `make surface` to promise these too."
