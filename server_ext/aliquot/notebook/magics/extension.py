"""The magics themselves. Each reads its line, and hands over."""

import atexit
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, line_magic, magics_class

from aliquot.client import background_loop, calls
from aliquot.client.blocking import Client, Session
from aliquot.model.errors import AliquotError
from aliquot.notebook.magics import completion, parsing, variables
from aliquot.notebook.magics.ranks import Ranks, name_for
from aliquot.notebook.ranks.failures import RankError, RanksInterrupted
from aliquot.notebook.ranks.gang import Gang
from aliquot.notebook.views.board import Board

_EVERY_RANK_HAS = {"rank", "local_rank", "world_size"}
_EVENTS = "pre_run_cell", "post_run_cell"


@contextmanager
def _usage_errors() -> Iterator[None]:
    """IPython shows those as one line."""
    try:
        yield
    except parsing.HelpShown:
        pass
    except RankError:
        raise
    except KeyboardInterrupt:
        raise RanksInterrupted("`%aliquot status` shows where things stand.", []) from None
    except AliquotError as error:
        raise UsageError(error.message) from None


@magics_class
class AliquotMagics(Magics):
    shell: Any

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self.ranks = Ranks(shell)
        self.board = Board(shell)
        self.completer = completion.Completer(shell)

    @cached_property
    def _client(self) -> Client:
        return Client()

    @line_magic
    def aliquot(self, line: str) -> None:
        with _usage_errors():
            arguments = parsing.aliquot().parse(line)
            getattr(self, f"_{arguments.command}")(arguments)

    @cell_magic
    def distributed(self, line: str, cell: str) -> None:
        with _usage_errors():
            self.ranks.run_cell(cell, parsing.distributed().parse(line).ranks)

    @cell_magic
    def submit(self, line: str, cell: str) -> Session | None:
        with _usage_errors():
            arguments, shell = parsing.submit().parse(line), self.shell
            handle = arguments.handle and variables.checked_name(arguments.handle)
            options = {"name": name_for("cell"), **parsing.session_options(arguments)}
            source = shell.transform_cell(cell)
            known = set(variables.visible(shell.user_ns, shell.user_ns_hidden)) - _EVERY_RANK_HAS
            sent = variables.for_cell(source, self._values(arguments), shell.user_ns, known)
            parcel = calls.of_cell(source, sent, options.pop("ranks_per_member", None))
            view = background_loop.run(parcel.submit(self._client._async._api, options))
            session = Session(self._client, view)
            shell.push({handle: session} if handle else {})
            return session
        return None

    @cell_magic
    def local(self, line: str, cell: str) -> None:
        """Run this cell in the notebook's own kernel, although `%aliquot auto` is on."""
        if line.strip():  # Without that, the input transformer has removed the magic already.
            raise UsageError("%%local takes no arguments.")
        self.shell.run_cell(cell).raise_error()

    aliquot.__doc__ = parsing.aliquot().format_help()
    distributed.__doc__ = parsing.distributed().format_help()
    submit.__doc__ = parsing.submit().format_help()

    def _values(self, arguments: Namespace) -> dict[str, Any]:
        return variables.values(arguments.names, self.shell.user_ns, self.shell.user_ns_hidden)

    def _show(self, gang: Gang) -> None:
        self.board.show_card(self._client, gang.view, gang)

    def _start(self, arguments: Namespace) -> None:
        self.ranks.start(parsing.session_options(arguments), self._show)
        if arguments.auto:
            self._auto(Namespace(mode="on"))

    def _status(self, arguments: Namespace) -> None:
        if arguments.id:
            self.board.show_session(self._client.session(arguments.id))
        elif gang := self.ranks.gang:
            self._show(gang)
        else:
            print("There are no ranks. `%aliquot status ID` shows any session.")

    def _push(self, arguments: Namespace) -> None:
        self.ranks.push(self._values(arguments), arguments.ranks)

    def _pull(self, arguments: Namespace) -> None:
        self.shell.push(self.ranks.pull(variables.expressions(arguments.names), arguments.ranks))

    def _sync(self, _arguments: Namespace) -> None:
        self.ranks.sync()

    def _auto(self, arguments: Namespace) -> None:
        if is_on := arguments.mode == "on":
            self.ranks.present()
        self.ranks.auto.is_on = is_on
        print(
            "Cells now run on the ranks, unless they begin with %%local."
            if is_on
            else "Cells now run here."
        )

    def _restart(self, _arguments: Namespace) -> None:
        self.ranks.restart()

    def _stop(self, _arguments: Namespace) -> None:
        gang = self.ranks.gang
        self.ranks.stop()
        if gang:
            self.board.settle(gang.view.id)

    def _form(self, _arguments: Namespace) -> None:
        self.board.show_form(self._client, self.ranks.submit)

    def _gpus(self, _arguments: Namespace) -> None:
        self.board.show_gpus(self._client)


def load(shell: Any) -> None:
    """`%reload_ext` keeps the ranks."""
    magics = shell.magics_manager.registry.get(AliquotMagics.__name__) or AliquotMagics(shell)
    shell.register_magics(magics)
    shell.input_transformers_cleanup.append(magics.ranks.auto)
    for event in _EVENTS:
        shell.events.register(event, getattr(magics.ranks.auto, event))
    shell.events.register("pre_run_cell", magics.board.wake)
    shell.Completer.custom_matchers.append(magics.completer.match)
    shell.display_formatter.ipython_display_formatter.for_type(Session, magics.board.show_session)
    atexit.register(magics.ranks.end_with_kernel)


def unload(shell: Any) -> None:
    magics = shell.magics_manager.registry[AliquotMagics.__name__]
    shell.input_transformers_cleanup.remove(magics.ranks.auto)
    for event in _EVENTS:
        shell.events.unregister(event, getattr(magics.ranks.auto, event))
    shell.events.unregister("pre_run_cell", magics.board.wake)
    shell.Completer.custom_matchers.remove(magics.completer.match)
    shell.display_formatter.ipython_display_formatter.pop(Session)
