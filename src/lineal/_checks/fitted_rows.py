"""The pass that checks a model's assumptions."""

from lineal._checks.checker import Checker
from lineal._errors import InputError
from lineal._inference.wald import Coefficients
from lineal._rows.inputs import NewData, open_for
from lineal._rows.total import Reducer
from lineal._table import Table


def check_rows(model: Coefficients, new: NewData) -> Table:
    checker, fitted = Checker(model), model.fitted
    data = open_for(fitted.design, fitted.levels, new, "Checking")
    total = data.add_up(Reducer(checker))
    if total.value is None or not checker.is_of_fitted_rows(total.value):
        counts = f"{total.tally.rows:,} usable rows, and the model {fitted.tally.rows:,}"
        cause = f"has {counts}" if total.tally.rows != fitted.tally.rows else "has other values"
        if fitted.design.weights and not data.design.weights:
            cause = "lacks the weights"
        raise InputError(f"{data.source.name} {cause}. Checks need the rows that were fitted.")
    return checker.table(total.value)
