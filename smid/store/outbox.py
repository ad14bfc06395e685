"""One output's place in the events, stored or still in memory."""

from .database import Store


class Outbox:
    """Events stay in the store after they are sent; only the cursor moves. Safe on any thread."""

    def __init__(self, store: Store, output: str) -> None:
        self._store = store
        self._output = output

    def unsent(self, limit: int) -> list[tuple[int, bytes]]:
        """The oldest events not yet acknowledged, as (position, ECS document in JSON)."""
        return self._store.unsent(self._output, limit)

    def acknowledge(self, position: int) -> None:
        """Everything up to `position` has arrived."""
        self._store.move_cursor(self._output, position)

    @property
    def backlog(self) -> int:
        return self._store.backlog(self._output)

    @property
    def dropped(self) -> int:
        """Events that the store's bounds removed before they were sent."""
        return self._store.dropped(self._output)
