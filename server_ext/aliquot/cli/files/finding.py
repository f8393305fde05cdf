"""`find`."""

from itertools import takewhile

from aliquot.cli.files.expression import PRUNED, Expression, Give
from aliquot.cli.files.operands import operands_of
from aliquot.cli.files.running import Run
from aliquot.storage.items import Item
from aliquot.storage.sweep import Visitor


class _Search(Visitor[str]):
    def __init__(self, expression: Expression, top: Item) -> None:
        self._expression, self._top = expression, top
        self.needs_statuses = expression.needs_statuses
        self.only_looks = expression.only_looks
        self._least, self._most = expression.depths["-mindepth"], expression.depths["-maxdepth"]

    def visit(self, item: Item, give: Give) -> bool:
        expression = self._expression
        enters = item.is_folder and item.depth < self._most
        if enters and expression.stays_on_device:
            enters = item.device == self._top.device
        if item.depth >= self._least and not (enters and expression.is_bottom_up):
            expression.apply(item, give)
        return enters and item.state is not PRUNED

    def leave(self, folder: Item, give: Give) -> None:
        if self._expression.is_bottom_up and folder.depth >= self._least:
            self._expression.apply(folder, give)


def find_all(words: list[str], threads: int | None) -> int:
    words = words[1:] if words[:1] == ["-P"] else words  # That is the only way here.
    paths = list(takewhile(lambda word: not (word.startswith("-") or word in ("(", "!")), words))
    with Run(threads) as run:
        expression = Expression(words[len(paths) :], run.shown)
        for operand in operands_of(paths or ["."]):
            with run.trying(operand.text):
                top = operand.item(to_change=expression.deletes)
                run.sweep(operand, top, _Search(expression, top))
    return run.code
