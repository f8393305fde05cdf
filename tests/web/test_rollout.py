from itertools import count

from hypothesis import given
from hypothesis import strategies as st

from aliquot.control.services.rollout import Seen, Standing, next_step
from tests.support.machines import seeded


@seeded
@given(st.integers(1, 6), st.integers(0, 6), st.integers(0, 2), st.randoms())
def test_an_update_ends_and_keeps_enough_ready_in_whatever_order_things_happen(
    before, wanted, spare, chance
):
    room, names = max(before, wanted, 2) + spare, map(str, count())
    replicas = {next(names): (False, Standing.READY) for _ in range(before)}
    # Without room for one more, one makes way; but never the last.
    least = min(before, wanted if room > wanted else max(1, wanted - 1))

    def having(*standings):
        return [name for name, (_, standing) in replicas.items() if standing in standings]

    def become(name, standing):
        replicas[name] = replicas[name][0], standing

    for _ in range(60):
        while (queued := having(Standing.QUEUED)) and len(replicas) - len(queued) < room:
            become(queued[0], Standing.STARTING)
        step = next_step(wanted, [Seen(name, *facts) for name, facts in replicas.items()])
        for name in step.retire:
            become(name, Standing.DRAINING)
        replicas |= {next(names): (True, Standing.QUEUED) for _ in range(min(step.add, 1))}
        assert len(having(Standing.READY)) >= least
        assert len(replicas) - len(having(Standing.DRAINING)) <= wanted + 1
        if moving := having(Standing.STARTING, Standing.DRAINING):
            name = chance.choice(moving)
            become(name, Standing.READY) if name in having(Standing.STARTING) else replicas.pop(
                name
            )
    assert list(replicas.values()) == [(True, Standing.READY)] * wanted
