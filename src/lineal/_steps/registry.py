"""Every step, in the order in which they are taken."""

from lineal._steps.step import Absorb, Instrument, Step

STEPS: list[type[Step]] = [Absorb, Instrument]
