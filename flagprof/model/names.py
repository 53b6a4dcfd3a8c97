"""The list of names to which a summary's indexes refer."""

from __future__ import annotations


class Names:
    """Builds `Rank.names` and `Rank.operator_categories`."""

    def __init__(self) -> None:
        self._indexes: dict[tuple[str, str | None], int] = {}

    def index(self, name: str, by_operator: str | None = None) -> int:
        return self._indexes.setdefault((name, by_operator), len(self._indexes))

    @property
    def texts(self) -> list[str]:
        return [name for name, _ in self._indexes]

    @property
    def operator_categories(self) -> dict[int, str]:
        return {index: category for (_, category), index in self._indexes.items() if category}
