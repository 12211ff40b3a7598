"""Errors that allow for correlation between nearby places (Conley, 1999)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from lineal._covariance.covariance import ROW_DIGITS, Covariance, Meat, Scores
from lineal._covariance.keyed import KeyedSums
from lineal._design.block import Block
from lineal._design.design import Design
from lineal._diagnosis import Code
from lineal._engines.threads import side_by_side
from lineal._errors import InputError, OptionError
from lineal._message import Message
from lineal._native.doubledouble import Floats
from lineal._native.nearby import nearby_products
from lineal._summary.vcov import Vcov
from lineal._text import quote

# fixest's, so that the same pairs count. The Earth's runs from 6,357 to 6,378.
_RADIUS_KM = 6376.0
# Where a place's neighbours are a larger share of all, the sums cancel as one cluster's do.
_MOST_NEAR = 0.2
_CALL = Message('se=lineal.Conley("lat", "lon", km=100)', "--se conley --lat A --lon B --km 100")


@dataclass(frozen=True, eq=False)
class Conley(Covariance):
    """Spatial standard errors, for `se`: rows within a great-circle distance may be correlated.

    Args:
        lat: A column's name, or a vector, of latitudes in degrees.
        lon: The same of longitudes.
        km: The distance.
    """

    lat: object
    lon: object
    km: float
    names = ("conley",)

    def __post_init__(self) -> None:
        if self.lat is None or self.lon is None or self.km is None:
            raise OptionError("Conley's errors need the places and a distance: " + _CALL + ".")
        if not isinstance(self.km, Real) or not 0 <= self.km < math.inf:
            raise OptionError(f"km must be a distance from 0 up, not {self.km!r}.")

    @classmethod
    def asked(cls, name: str, options: Mapping[str, Any]) -> Self:
        return cls(None, None, 0)

    @property
    def asking(self) -> Mapping[str, Any]:
        return {"se": self.name, "km": float(self.km)}

    def labelled(self, classical: Vcov, design: Design) -> Vcov:
        return replace(classical, kind=self.name, title=f"Conley, {self.km:,g} km")

    def meat(self, scores: Scores) -> Meat:
        places, sums = scores.over_runs(_by_place).total()
        degrees = places.real, places.imag
        for column, values, most in zip(scores.design.places, degrees, (90, 360), strict=True):
            if abs(farthest := values[np.abs(values).argmax()]) > most:
                raise InputError(
                    f"{quote(column.name)} holds {farthest:g}, beyond ±{most}. Conley's errors "
                    "take latitude first and then longitude, in degrees."
                )
        lat, lon = np.radians(degrees)
        points = np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
        # A little more than the chord, so that 180° east is 180° west.
        chord = 2 * math.sin(min(self.km / _RADIUS_KM, math.pi) / 2) + 1e-14
        across, pairs = nearby_products(points, sums, chord, scores.threads, side_by_side)
        meat = Meat(sums.T @ sums + across + across.T, digits=ROW_DIGITS).repaired()
        if (share := (2 * pairs + len(places)) / len(places) ** 2) > _MOST_NEAR:
            note = (
                f"On average {share:.0%} of the places lie within {self.km:,g} km of each, so "
                "Conley's errors tend to be too small. Use a shorter distance."
            )
            meat = meat._replace(notes=(*meat.notes, Code.FEW_CLUSTERS.saying(note)))
        return meat.times(scores.n / scores.df_resid)


def _by_place(block: Block, scores: Floats) -> KeyedSums:
    assert block.places is not None
    return KeyedSums.of(block.places, scores)
