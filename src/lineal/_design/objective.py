"""What a fit minimises: half the mean squared error, and a penalty."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Objective:
    ridge: float = 0.0
    # Whether a numeric slope is penalised times its column's standard deviation.
    standardize: bool = False
    # The strengths that cross-validation is still to choose `ridge` from; () for a range that
    # suits the data.
    search: tuple[float, ...] | None = None

    @property
    def is_least_squares(self) -> bool:
        return not self.ridge and self.search is None

    @property
    def penalty_name(self) -> str:
        return "ridge"

    def at(self, ridge: float) -> "Objective":
        return replace(self, ridge=ridge, search=None)
