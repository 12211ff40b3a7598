"""Results by name."""

from typing import Any


class Record:
    """Its values are attributes, and also items."""

    __iter__ = None

    def __init__(self, values: dict[str, Any]) -> None:
        vars(self).update(values)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"No {name!r}. There are {', '.join(vars(self))}.")

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and vars(self) == vars(other)

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def __repr__(self) -> str:
        width = max(map(len, vars(self)))
        return "\n".join(f"{name:{width}}  {value!r}" for name, value in vars(self).items())
