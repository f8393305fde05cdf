"""A notebook's views. There is one for each subject, however often it is shown."""

from collections.abc import Callable, Mapping
from concurrent.futures import wait
from functools import partial
from typing import Any

from aliquot.client.blocking import Client, Session
from aliquot.model.errors import AliquotError
from aliquot.model.views import SessionView
from aliquot.notebook.ranks.gang import Gang
from aliquot.notebook.views.card import Card
from aliquot.notebook.views.form import Form
from aliquot.notebook.views.gpus import Gpus
from aliquot.notebook.views.live import Attention

_TO_SETTLE = 2


class Board:
    def __init__(self, shell: Any) -> None:
        self._shell, self._attention = shell, Attention()
        self._cards: dict[str, Card] = {}
        self._gpus: Gpus | None = None
        self._clients: set[Client] = set()
        """A client that is collected closes its connection."""

    def wake(self, _cell: object) -> None:
        self._attention.renew()

    def show_session(self, session: Session) -> None:
        try:
            self.show_card(session._client, session.info, None)
        except AliquotError as error:
            print(f"{session!r}\n{error.message}")

    def show_card(self, client: Client, session: SessionView, gang: Gang | None) -> None:
        self._card_of(client, session, gang).show(session)

    def settle(self, session_id: str) -> None:
        """So that a notebook which ends here is saved with the card's last state."""
        if (card := self._cards.get(session_id)) and card.following:
            wait([card.following], _TO_SETTLE)

    def show_form(self, client: Client, start_ranks: Callable[[Mapping[str, Any]], Gang]) -> None:
        Form(self._shell, client, start_ranks, partial(self._card_of, client)).show()

    def show_gpus(self, client: Client) -> None:
        self._gpus = self._gpus or Gpus(self._shell, client._async._api, self._attention)
        self._gpus.show()

    def _card_of(self, client: Client, session: SessionView, gang: Gang | None) -> Card:
        if session.id not in self._cards:
            self._clients.add(client)
            api = client._async._api
            self._cards[session.id] = Card(self._shell, api, session, gang, self._attention)
        return self._cards[session.id]
