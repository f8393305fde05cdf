from aliquot.programs.outlet import Outlet
from aliquot.programs.widgets import VIEW


def shown(*pieces):
    """What a notebook ends up with, if the outlet is flushed after each piece."""
    outlet, rows = Outlet(0, 1), {}
    for place, piece in enumerate(pieces, 1):
        outlet.take(
            *(("stream", {"name": "stdout", "text": piece}) if isinstance(piece, str) else piece)
        )
        for output in outlet.flush(is_end=place == len(pieces)):
            for text in output.get("lines") or output.get("data", {}).values():
                rows[output.get("id") or len(rows)] = text
    return list(rows.values())


def test_lines_are_whole_however_they_arrive():
    assert shown("a", "b\r\nc\n", "\n" + "d\n" * 20 + "e") == ["ab", "c", "", *"d" * 20, "e"]


def test_a_bar_is_one_row_and_only_its_end_is_logged(capsys):
    assert shown("\r0%", "\r50%", "\r100%\n", "done\n") == ["100%", "done"]
    assert capsys.readouterr().out == "[0] 100%\n[0] done\n"


def test_nested_bars_keep_their_rows():
    inner = [piece for n in range(3) for piece in ("\n", f"\rinner {n}", "\x1b[A")]
    assert shown("\router 0", *inner, "\router 1", "\n") == ["outer 1", "inner 2"]


def test_what_an_output_widget_captures_replaces_its_content():
    def state(**state):
        return "comm_msg", {"comm_id": "out", "data": {"state": state}}

    def display(data):
        return "display_data", {"data": data, "metadata": {}}

    frames = [
        each
        for n in range(3)
        for each in (
            state(msg_id="m"),
            ("clear_output", {}),
            display({"text/plain": f"frame {n}"}),
            state(msg_id=""),
        )
    ]
    assert shown("before\n", display({VIEW: {"model_id": "out"}}), *frames) == ["before", "frame 2"]


def test_a_flood_of_text_costs_no_plot():
    plot = "display_data", {"data": {"text/plain": "plot"}, "metadata": {}}
    assert shown("line\n" * 50_000, *[plot] * 12, "end\n" * 12).count("plot") == 12


def test_a_flood_of_displays_or_one_huge_line_is_bounded():
    outlet = Outlet(0, 4)
    for number in range(5000):
        outlet.take("display_data", {"data": {"text/plain": str(number)}, "metadata": {}})
    outputs = outlet.flush(is_end=True)
    assert len(outputs) < 200
    assert len(outputs) - 1 + outputs[-11]["skipped"] == 5000
    assert outputs[-1]["data"] == {"text/plain": "4999"}
    assert shown("x" * 1_000_000 + "\n") == ["x" * 500 + "…"]
