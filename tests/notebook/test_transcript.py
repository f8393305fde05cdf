import io
import re
from contextlib import redirect_stdout
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from aliquot.notebook.ranks import transcript
from aliquot.notebook.ranks.numbers import parse_ranks
from tests.support.machines import seeded

LINES = st.lists(st.sampled_from("abcd"), min_size=1, max_size=4)


def played(steps, *, may_redraw=True):
    """Each step is a rank, its lines or None to clear, and whether they are then shown."""
    screen = io.StringIO()
    with (
        redirect_stdout(screen),
        patch.object(transcript, "clear_output", lambda wait: screen.truncate(screen.seek(0))),
        patch.object(transcript, "_HOLD", -1),
    ):
        cell = transcript.Transcript(range(3), "", is_live=True, may_redraw=may_redraw)
        for rank, lines, is_shown in steps:
            cell.add(rank, [{"stream": "stdout", "lines": lines} if lines else {"clear": True}])
            if is_shown:
                cell.show()
        cell.show(is_end=True)
    return screen.getvalue()


@seeded
@given(st.lists(st.tuples(st.integers(0, 2), LINES, st.booleans())), st.booleans())
def test_folding_keeps_each_rank_s_lines_and_their_order(steps, may_redraw):
    rows = re.findall(r"\[(.*)\] (.)", played(steps, may_redraw=may_redraw))
    for rank in range(3):
        shown = [text for label, text in rows if rank in parse_ranks(label, 3)]
        assert shown == [line for each, lines, _ in steps if each == rank for line in lines]


def test_a_rank_that_lags_behind_lines_of_its_own_is_still_folded():
    steps = [(0, ["one", "mine", "two"], True), (1, ["one", "yours"], True), (1, ["two"], True)]
    assert played(steps) == "[0-1] one\n[0] mine\n[1] yours\n[0-1] two\n"


def test_of_lines_that_come_together_the_lower_rank_s_go_first():
    steps = [(2, ["two"], False), (0, ["zero"], False), (1, ["one"], False)]
    assert played(steps) == "[0] zero\n[1] one\n[2] two\n"


def test_clearing_spares_another_rank_s_long_output():
    steps = [(0, list(map(str, range(400))), True), (1, ["old"], True), (1, None, True)]
    assert played(steps) == "".join(f"[0] {number}\n" for number in range(400))
