import pytest

from tests.support.browser import Lab, chromium


@pytest.fixture
def open_lab(site, tmp_path):
    labs = []
    with chromium() as browser:

        def open_lab(server, kind=Lab, **options):
            labs.append(kind(browser, server, **options))
            return labs[-1]

        yield open_lab
        for lab in labs:
            lab.page.screenshot(path=tmp_path / "last.png")  # To look at after a failure.
    assert [error for lab in labs for error in lab.errors if "jupyterlab-aliquot" in error] == []
