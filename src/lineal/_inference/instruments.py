"""The tests of a two-stage fit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lineal._fitted import Fitted
from lineal._inference.distributions import f_tail
from lineal._inference.wald import Coefficients
from lineal._table import finite
from lineal._text import listing, quote

# Staiger and Stock's rule of thumb.
_WEAK_F = 10


def with_first_stages(
    fitted: Fitted, stages: Mapping[str, Fitted], found: Mapping[str, Any]
) -> Fitted:
    """`found` is from `Stages.solved`. A first stage's F has that stage's kind of error."""
    from scipy.special import chdtrc

    assert fitted.structure is not None
    strengths, controls = {}, fitted.design.intercept + found["controls"]
    for name, stage in stages.items():
        model = Coefficients(stage)
        basis = model.own_axes(range(controls, len(stage.estimates)))
        strengths[name] = finite(model.f_within(basis, basis.shape[1]))
    statistic, df = found["sargan"]
    tests = {
        "first_stage_f": strengths,
        "wu_hausman_p": finite(f_tail(*map(float, found["wu_hausman"]))),
        "sargan_p": finite(float(chdtrc(df, statistic))) if df else None,
    }
    warnings = list(fitted.warnings)
    if weak := [
        f"{quote(k)} {f:.3g}" for k, f in strengths.items() if f is not None and f < _WEAK_F
    ]:
        warnings.append(
            f"The instruments are weak (first-stage F below {_WEAK_F}: {listing(weak)}), so the "
            "slopes lean toward least squares and their intervals are too narrow."
        )
    structure = replace(fitted.structure, first_stages=dict(stages), tests=tests)
    return replace(fitted, structure=structure, warnings=tuple(warnings))
