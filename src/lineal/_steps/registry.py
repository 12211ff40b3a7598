"""Every step, in the order in which they are taken."""

from lineal._steps.absorb import Absorb
from lineal._steps.instrument import Instrument
from lineal._steps.step import Step

STEPS: list[type[Step]] = [Absorb, Instrument]
