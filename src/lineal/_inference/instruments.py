"""The tests of a two-stage fit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lineal._fitted import Fit
from lineal._inference.distributions import f_tail
from lineal._inference.wald import Coefficients
from lineal._solvers.stages import Solved
from lineal._table import finite
from lineal._text import listing, quote

# Staiger and Stock's rule of thumb.
_WEAK_F = 10


def with_first_stages(fitted: Fit, stages: Mapping[str, Fit], solved: Solved) -> Fit:
    """A first stage's F has that stage's kind of error."""
    from scipy.special import chdtrc

    assert fitted.structure is not None
    strengths = {name: _strength(stage, solved.controls) for name, stage in stages.items()}
    statistic, df = solved.sargan
    tests = {
        "first_stage_f": strengths,
        "wu_hausman_p": finite(f_tail(*map(float, solved.wu_hausman))),
        "sargan_p": finite(float(chdtrc(df, statistic))) if df else None,
    }
    warnings, weak = list(fitted.warnings), []
    for name, f in strengths.items():
        if f is None and (f := _strength(solved.first_stages[name].fitted, solved.controls)):
            warnings.append(
                f"The clusters or residuals are too few to test the instruments of {quote(name)} "
                f"robustly. Their classical F is {f:.3g}."
            )
        elif f is None:
            warnings.append(
                f"The instruments fit {quote(name)} perfectly, as if it were one of them."
            )
        weak += [f"{quote(name)} {f:.3g}"] if f is not None and f < _WEAK_F else []
    if weak:
        warnings.append(
            f"The instruments are weak (first-stage F below {_WEAK_F}: {listing(weak)}), so the "
            "slopes lean toward least squares and their intervals are too narrow."
        )
    structure = replace(fitted.structure, first_stages=dict(stages), tests=tests)
    return replace(fitted, structure=structure, warnings=tuple(warnings))


def _strength(stage: Fit, controls: int) -> Any:
    model = Coefficients(stage)
    basis = model.own_axes(range(controls, len(stage.estimates)))
    return finite(model.f_within(basis, basis.shape[1]))
