"""What users of other tools ask a model for: lineal's spelling, and maketables' plug-in hooks."""

import re
from typing import TYPE_CHECKING, NoReturn

from lineal._fitted import INTERCEPT_NAME, Fit
from lineal._inference.statistics import errors_name, stats_of, tidy

if TYPE_CHECKING:
    import pandas as pd

_SPELLINGS = {
    "summary summary2": "print(model), or model.tidy() for a table",
    "resid residuals": 'model.diagnostics(data)["residual"], since a model holds no rows',
    "fittedvalues fitted": "model.predict(data), since a model holds no rows",
    "params coefficients coefs": 'model.tidy()["estimate"], or model.intercept and model.coef',
    "coef_": "model.coef",
    "intercept_": "model.intercept",
    "bse se std_errors stderr": 'model.tidy()["stderr"]',
    "tvalues tstat": 'model.tidy()["t"]',
    "pvalues pvalue": 'model.tidy()["p"]',
    "conf_int confint": "model.tidy(level=0.95), which has conf_low and conf_high",
    "cov_params": "model.cov()",
    "vcov get_robustcov_results": 'model.cov(), or for other errors model.with_se(data, se="hc1")',
    "rsquared r2": "model.stats.r2",
    "rsquared_adj adj_r2": "model.stats.adj_r2",
    "nobs n": "model.stats.n",
    "aic bic df_resid sigma": "model.stats.{}",
    "llf": "model.stats.loglik",
    "f_test t_test wald_test": 'model.test("a = b = 0")',
    "fixef ranef": "model.effects",
    "fit": "lineal.fit(data, ...) alone, which gives a fitted model",
}
_FOR_SEVERAL = {
    r"model\.stats\.(r2|adj_r2|n|df_resid|sigma)": r'models.stats["\1"]',
    r"model(?=\.(diagnostics|cov|test|effects|stats))": "models[key]",
    r"model(?=[.)])": "models",
}
_STATISTICS = {
    "N": "n",
    "rmse": "sigma",
    "r2_within": "within_r2",
    "ll": "loglik",
    "fvalue": "wald_f",
}


def refuse_attribute(kind: str, name: str) -> NoReturn:
    spelling = next((text for names, text in _SPELLINGS.items() if name in names.split()), "")
    spelling = spelling.format(name)
    for pattern, plural in _FOR_SEVERAL.items() if kind == "Models" else ():
        spelling = re.sub(pattern, plural, spelling)
    advice = f" Write {spelling}." * bool(spelling)
    raise AttributeError(f"A {kind} has no attribute {name!r}.{advice}")


class ForMaketables:
    __slots__ = ()

    @property
    def _fitted(self) -> Fit:
        raise NotImplementedError

    @property
    def __maketables_coef_table__(self) -> "pd.DataFrame":
        names = {"estimate": "b", "stderr": "se", "conf_low": "ci95l", "conf_high": "ci95u"}
        table = tidy(self._fitted, 0.95).to_pandas().set_index("term").astype(float)
        return table.rename(columns=names, index={INTERCEPT_NAME: "Intercept"})

    def __maketables_stat__(self, key: str) -> object:
        if key == "se_type":
            return errors_name(self._fitted)
        return stats_of(self._fitted).to_dict().get(_STATISTICS.get(key, key))

    @property
    def __maketables_depvar__(self) -> str:
        return self._fitted.design.target.name

    @property
    def __maketables_fixef_string__(self) -> str | None:
        from lineal._report.paper import effects_of

        return "+".join(effects_of(self._fitted)) or None

    @property
    def __maketables_vcov_info__(self) -> dict[str, str | None]:
        clusters = "+".join(column.name for column in self._fitted.design.clusters)
        return {"vcov_type": self._fitted.se, "clustervar": clusters or None}
