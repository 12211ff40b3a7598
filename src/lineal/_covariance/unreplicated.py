"""Terms that only one cluster or row has, where the fit leaves no residual to show their error."""

import numpy as np

from lineal._design.design import Design
from lineal._design.naming import column_name
from lineal._fitted import Fit
from lineal._native.doubledouble import Floats, Mask, rounded
from lineal._rows.panel import Panel
from lineal._summary.cholesky import Cholesky


def are_unreplicated(meat: Floats, coordinates: Floats, squares: Floats, variation: Floats) -> Mask:
    """Return which columns have no scores beyond those of the ones, which are the first.

    `coordinates` are R⁻ᵀXᵀW times each column, and `squares` and `variation` its sums of squares
    about its shift and about its mean. Leading axes run over a batch of models.
    """
    is_spanned = np.sum(coordinates**2, axis=-2) > (1 - 1e-6) * squares
    products = meat @ coordinates
    seen = np.sum(coordinates * products, axis=-2)
    along_ones = np.sum(coordinates[..., :1] * products, axis=-2) ** 2 / seen[..., :1]
    seen -= np.where(is_spanned[..., :1] & (seen[..., :1] > 0), along_ones, 0)
    return np.asarray(is_spanned & (seen < 1e-10 * variation) & (variation > 1e-10 * squares))


def unreplicated_in_scores(fitted: Fit, cholesky: Cholesky, meat: Floats) -> list[str]:
    """Return the columns, baselines among them, that are constant outside one cluster or row."""
    system, summary, design = cholesky.system, cholesky.system.summary, fitted.design
    unknowns, coordinates = system.columns[:-1], np.zeros((system.size - 1, summary.size))
    coordinates[:, unknowns] = np.ldexp(rounded(cholesky.root), -system.rescale[:-1])
    others = np.delete(np.arange(summary.size), system.columns)
    products = np.ldexp(summary.matrix(unknowns, others, precise=False), system.rescale[:-1, None])
    coordinates[:, others] = rounded(cholesky.inverse_root) @ products
    variation = summary.variation.hi
    is_unreplicated = are_unreplicated(meat, coordinates, summary.diagonal, variation)
    is_unreplicated[[0, *unknowns[~cholesky.kept[:-1]]]] = False

    def name(column: int) -> str:
        if column < summary.dense:
            if design.whole_width:
                return design.matrix_columns[column - 1]
            return column_name(design.dense_terms[column - 1], ())
        number, levels = summary.keys[column - summary.dense]
        return column_name(design.coded_terms[number], levels)

    return list(map(name, np.flatnonzero(is_unreplicated).tolist()))


def unreplicated_in_rows(fitted: Fit, read: Design, panel: Panel) -> list[str]:
    """Return the terms that leave their usual value in one place only, which a sweep would hide.

    Most terms are ruled out by the first few rows.
    """
    aliased = fitted.require_solution("errors").aliased[fitted.design.intercept :]
    columns = fitted.coding.positions(panel.keys, 1, read) - 1
    ways = [ids for ids in panel.clusters if np.count_nonzero(ids.counts) > 2]
    if panel.clusters and not ways:
        return []
    # For each way and each open term, the one cluster or row so far.
    candidates: dict[tuple[int, int], int | None] = {
        (way, at): None for way in range(len(ways) or 1) for at in np.flatnonzero(~aliased).tolist()
    }
    start = 0
    for chunk, rows, values, _ in panel.swept(range(len(panel.blocks))):
        places = [ids.codes[chunk][rows] for ids in ways] or [start + np.arange(len(values))]
        for (way, at), before in list(candidates.items()):
            if len(unusual := places[way][values[:, columns[at]] != 0]):
                candidates[way, at] = int(unusual[0])
                if before not in (None, unusual[0]) or unusual.min() < unusual.max():
                    del candidates[way, at]
        start += len(values)
        if not candidates:
            break
    terms = sorted({at for (_, at), place in candidates.items() if place is not None})
    return [fitted.columns[at].name for at in terms]
