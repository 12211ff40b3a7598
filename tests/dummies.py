"""Regression as a textbook does it, with a dummy for every level. It shares nothing with lineal."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd


class Terms(NamedTuple):
    target: str = "y"
    controls: tuple = ("x", "kind")
    effects: tuple = ()
    instrumented: tuple = ()
    instruments: tuple = ()

    def formula(self):
        parts = [" + ".join(self.controls), " + ".join(self.effects)]
        if self.instrumented:
            parts.append(f"{' + '.join(self.instrumented)} ~ {' + '.join(self.instruments)}")
        return f"{self.target} ~ " + " | ".join(filter(None, parts))


class Answer(NamedTuple):
    # By the coefficients' names. NaN for an aliased one, and for errors that there are none of.
    estimates: pd.Series
    errors: pd.Series
    n: float
    codes: set


def columns_of(frame, names, training, every_level=False):
    """Numbers with the training rows' mean in their gaps, beside a flag; and dummies for text.

    A new level is a mixture of the others, unless every level has a column.
    """
    columns = {}
    for name in names:
        if not pd.api.types.is_numeric_dtype(frame[name]):
            shares = training.groupby(name).weight.sum() / training.weight.sum()
            is_new = ~frame[name].isin(shares.index) & (not every_level)
            for level, share in list(shares.items())[not every_level :]:
                columns[f"{name}[{level}]"] = (frame[name] == level) + share * is_new
            continue
        known = training[training[name].notna()]
        columns[name] = frame[name].fillna(np.average(known[name], weights=known.weight))
        if len(known) < len(training):
            columns[f"missing({name})"] = frame[name].isna()
    return pd.DataFrame(columns, index=frame.index, dtype=float)


def parts_of(effect):
    """The column of firm[year], and then its slope."""
    return effect.removesuffix("]").split("[")


def dummies_of(frame, effects, training):
    """A level that the training rows lack is a mixture of theirs. Without effects, the ones."""
    blocks = []
    for name, *slopes in map(parts_of, effects):
        shares = training.groupby(name).weight.sum() / training.weight.sum()
        block = (frame[name].to_numpy()[:, None] == shares.index.to_numpy()).astype(float)
        blocks.append(block := np.where(block.any(axis=1, keepdims=True), block, shares))
        blocks += (block * frame[[slope]].to_numpy() for slope in slopes)
    return np.hstack(blocks) if blocks else np.ones((len(frame), 1))


def projected(values, basis, weights):
    """The coefficients of the weighted regression of `values` on `basis`."""
    root = np.sqrt(weights)
    return np.linalg.lstsq(basis * root[:, None], (np.asarray(values).T * root).T, 1e-11)[0]


def independent(matrix):
    """The columns that are no combination of earlier ones."""
    diagonal = []
    for at in range(matrix.shape[1]):
        earlier = matrix[:, diagonal]
        rest = matrix[:, at] - earlier @ np.linalg.lstsq(earlier, matrix[:, at])[0]
        diagonal += [at] * bool(np.linalg.norm(rest) > 1e-8 * np.linalg.norm(matrix[:, at]))
    return diagonal


def ways(columns):
    """Each set of the columns, with its sign in a variance that is clustered by them all."""
    for size in range(1, len(columns) + 1):
        yield from ((-((-1) ** size), crossed) for crossed in combinations(columns, size))


def without_singletons(frame, effects):
    while effects:
        counts = [frame.groupby(parts_of(name)[0]).copies.transform("sum") for name in effects]
        if (is_kept := np.min(counts, axis=0) > 1).all():
            break
        frame = frame[is_kept]
    return frame


def descended(gram, products, ridge, lasso, bounds):
    """The minimum of wᵀGw/2 − pᵀw + ridge/2·‖w‖² + lasso·‖w‖₁, one coordinate at a time."""
    if not lasso and not any(bounds):
        return np.linalg.solve(gram + ridge * np.eye(len(gram)), products)
    slopes, change = np.zeros(len(gram)), 1.0
    while change > 1e-14:
        before = slopes.copy()
        for at in range(len(gram)):
            pull = products[at] - gram[at] @ slopes + gram[at, at] * slopes[at]
            shrunk = np.sign(pull) * max(abs(pull) - lasso, 0) / (gram[at, at] + ridge)
            slopes[at] = np.clip(shrunk, *bounds[at] or (-np.inf, np.inf))
        change = np.abs(slopes - before).max()
    return slopes


class Regression:
    """Two stages, of which the first changes nothing without instruments."""

    def __init__(self, frame, terms, ridge=0.0, lasso=0.0, bounds=None, sample=None):
        self.sample = sample
        self.read, self.terms, self.every_level = frame, terms, bool(ridge or lasso)
        self.frame = frame = without_singletons(frame, terms.effects)
        self.weights, self.y = frame.weight.to_numpy(), frame[terms.target].to_numpy()
        self.dummies = dummies_of(frame, terms.effects, frame)
        table = self._columns(frame)
        self.names, self.actual = list(table), table.to_numpy()
        self.fitted = self.actual
        if terms.instrumented:
            exogenous = columns_of(frame, terms.controls + terms.instruments, self.read)
            basis = self.instruments = np.hstack([self.dummies, exogenous])
            self.fitted = basis @ projected(self.actual, basis, self.weights)
        if ridge or lasso or bounds:
            both = np.column_stack([self.fitted, self.y])
            both = both - self.dummies @ projected(both, self.dummies, self.weights)
            gram = both.T * self.weights @ both / self.weights.sum()
            # Flags and dummies, which are no columns of the data, have no bounds.
            ends = [bounds if name in frame else None for name in self.names]
            is_dummy = np.array(["[" in name for name in self.names])
            variances = np.cov(self.actual.T, aweights=self.weights, ddof=0).diagonal()
            sds = np.where(is_dummy | (not self.every_level), 1, np.sqrt(variances))
            scaled = gram[:-1, :-1] / sds / sds[:, None], gram[-1, :-1] / sds
            self.slopes = descended(*scaled, ridge, lasso, ends) / sds
            self.is_aliased = np.zeros(len(self.names), bool)
        else:
            whole, first = np.hstack([self.dummies, self.fitted]), self.dummies.shape[1]
            self.kept = independent(whole)
            solution = np.zeros(whole.shape[1])
            solution[self.kept] = projected(self.y, whole[:, self.kept], self.weights)
            self.slopes, self.design = solution[first:], whole[:, self.kept]
            self.is_aliased = ~np.isin(np.arange(first, whole.shape[1]), self.kept)
        self.levels = projected(self.y - self.actual @ self.slopes, self.dummies, self.weights)
        self.residuals, self.n = self.y - self.predict(frame), frame.copies.sum()

    def _columns(self, frame):
        return columns_of(
            frame, self.terms.controls + self.terms.instrumented, self.read, self.every_level
        )

    def predict(self, frame):
        dummies = dummies_of(frame, self.terms.effects, self.frame)
        return self._columns(frame).to_numpy() @ self.slopes + dummies @ self.levels

    def named(self, constant, slopes):
        values = dict(zip(self.names, np.where(self.is_aliased, np.nan, slopes), strict=True))
        return pd.Series(values if self.terms.effects else {"(Intercept)": constant} | values)

    def bread(self):
        return np.linalg.inv(self.design.T * self.weights @ self.design)

    def leverages(self):
        """Those of one copy of each row."""
        inner = np.einsum("ij,jk,ik->i", self.design, self.bread(), self.design)
        return inner * self.weights / self.frame.copies.to_numpy()

    def sigma(self):
        return np.sqrt(self.weights @ self.residuals**2 / (self.n - len(self.kept)))

    def covariance(self, se="classical", cluster=(), lags=None, time=None, strata=None):
        """That of the coefficients that are shown, and whether it had negative eigenvalues."""
        bread, copies = self.bread(), self.frame.copies.to_numpy()
        influence = self.design * (self.weights * self.residuals)[:, None] @ bread
        adjustment = self.n / (self.n - len(self.kept))
        if se == "survey":
            whole = self._by_design(influence, list(cluster), strata)
        elif se == "cr2":
            whole = self._bias_reduced(cluster[0])
        elif se == "cr3":
            whole = sum(sign * self._jackknife(crossed) for sign, crossed in ways(cluster))
        elif cluster:
            whole = self._clustered(influence, list(cluster))
        elif not isinstance(se, str):
            lat, lon = np.radians(self.frame[[se.lat, se.lon]].to_numpy().T)
            sines = np.sin(np.subtract.outer(lat, lat) / 2), np.sin(np.subtract.outer(lon, lon) / 2)
            haversine = sines[0] ** 2 + np.outer(np.cos(lat), np.cos(lat)) * sines[1] ** 2
            whole = influence.T @ (12752 * np.arcsin(haversine**0.5) <= se.km) @ influence
            whole *= adjustment
        elif se in ("hac", "dk"):
            times = self.frame[time].to_numpy() if time else np.arange(len(influence))
            apart = abs(np.subtract.outer(times, times))
            whole = influence.T @ (1 - apart / (lags + 1)).clip(0) @ influence * adjustment
            whole *= (1 - 1 / self.n) / (1 - 1 / len(set(times))) if se == "dk" else 1
        elif se.startswith("hc"):
            power = {"hc0": 0, "hc1": 0, "hc2": 1, "hc3": 2}[se]
            whole = influence.T / copies / (1 - self.leverages()) ** power @ influence
            whole *= adjustment if se == "hc1" else 1
        else:
            whole = bread * self.sigma() ** 2
        shown = int((~self.is_aliased).sum()) + (not self.terms.effects)
        root = np.linalg.cholesky(bread[-shown:, -shown:])
        whitened = np.linalg.solve(root, np.linalg.solve(root, whole[-shown:, -shown:]).T)
        values, vectors = np.linalg.eigh(whitened)
        return root @ vectors * values.clip(0) @ (root @ vectors).T, values[0] < -1e-10 * values[-1]

    def _clustered(self, influence, columns):
        """As fixest counts: the levels of an effect that is nested in a cluster are free."""
        frame, total = self.frame, 0
        for sign, crossed in ways(columns):
            sums = pd.DataFrame(influence, frame.index).groupby([frame[c] for c in crossed]).sum()
            total = total + sign * sums.T.to_numpy() @ sums.to_numpy()
        spent = int((~self.is_aliased).sum()) + 1
        for name, *slopes in map(parts_of, self.terms.effects):
            spent += frame[name].nunique() * len(slopes)
            if all(frame.groupby(name)[column].nunique().max() > 1 for column in columns):
                spent += frame[name].nunique() - 1
        count = frame[columns].nunique().min()
        return total * count / (count - 1) * (self.n - 1) / (self.n - spent)

    def _bias_reduced(self, column):
        copies = self.frame.copies.to_numpy()
        rows = np.arange(len(copies)).repeat(copies.astype(int))
        weighted = (self.design * (self.weights / copies)[:, None])[rows] @ self.bread()
        annihilator, scores = np.eye(len(rows)) - self.design[rows] @ weighted.T, []
        for own in self.frame.iloc[rows].groupby(column).indices.values():
            sizes, axes = np.linalg.eigh(annihilator[own] @ annihilator[own].T)
            root = axes / np.sqrt(np.where(sizes > 1e-9, sizes, np.inf)) @ axes.T
            scores.append(self.residuals[rows][own] @ root @ weighted[own])
        return np.transpose(scores) @ scores

    def _jackknife(self, columns):
        actual, moves = np.hstack([self.dummies, self.actual])[:, self.kept], []
        for own in self.frame.groupby(list(columns)).indices.values():
            weights, fitted = self.weights * ~np.isin(np.arange(len(actual)), own), actual
            if self.terms.instrumented:
                fitted = self.instruments @ projected(actual, self.instruments, weights)
            moves.append(projected(self.residuals, fitted, weights))
        return np.transpose(moves) @ moves * (1 - 1 / len(moves))

    def _by_design(self, influence, columns, strata):
        """A unit that has no fitted row still counts."""
        scores, total = pd.DataFrame(influence, self.frame.index), 0
        for _, rows in self.sample.groupby(strata):
            its = scores.reindex(rows.index, fill_value=0)
            its = its.groupby(rows[columns[0]]).sum() if columns else its
            total = total + len(its) * its.cov().to_numpy()
        return total

    def errors(self, **kind):
        roots, errors = np.sqrt(self.covariance(**kind)[0].diagonal()), np.zeros(len(self.names))
        errors[~self.is_aliased] = roots[not self.terms.effects :]
        return self.named(roots[0], errors)


def first_stage_f(frame, terms, sample=None, **kind):
    (name,), count = terms.instrumented, len(terms.instruments)
    first = Terms(name, terms.controls + terms.instruments, terms.effects)
    stage = Regression(frame, first, sample=sample)
    slopes, covariance = stage.slopes[-count:], stage.covariance(**kind)[0][-count:, -count:]
    return slopes @ np.linalg.solve(covariance, slopes) / count


def held_out_error(frame, terms, **penalties):
    """The mean squared error of each fold under a fit of the others."""
    squares = 0.0
    for fold, held in frame.groupby("fold"):
        training = Regression(frame[frame.fold != fold], terms, **penalties)
        squares += held.weight @ (held[terms.target] - training.predict(held)) ** 2
    return squares / frame.weight.sum()


def usable(frame, terms, options):
    """The rows that a fit takes, each with its `weight` and its number of `copies`."""
    weight = frame[options["weights"]] if options.get("weights") else 1.0
    is_counted = options.get("weight_kind") == "frequency"
    frame = frame.assign(weight=weight, copies=weight if is_counted else 1.0)
    terms_used = [] if options.get("missing") == "impute" else terms.controls
    return frame.dropna(
        subset=[terms.target, *(parts_of(one)[0] for one in terms.effects), *terms_used]
    )


def answer(frame, terms, options, sample=None):
    """What `lineal.fit(frame, formula=terms.formula(), **options)` should give and say.

    In a survey, the frame may be a part of the `sample`.
    """
    sample = frame if sample is None else sample
    rows = usable(frame, terms, options)
    penalties = {key: options[key] for key in ("ridge", "lasso", "bounds") if key in options}
    kind = {
        key: options[key] for key in ("se", "cluster", "lags", "time", "strata") if key in options
    }
    said = {"missing_rows": len(rows) < len(frame)}
    said["imputed"] = rows[list(terms.controls)].isna().any(axis=None)
    for name, tried in list(penalties.items()):
        if isinstance(tried, list):
            penalties[name] = min(tried, key=lambda one: held_out_error(rows, terms, **{name: one}))
            said["strongest_penalty"] = penalties[name] == max(tried)
    fitted = Regression(rows, terms, **penalties, sample=sample)
    estimates = fitted.named(fitted.levels[0], fitted.slopes)
    errors = estimates * np.nan
    said |= {"singletons": len(fitted.frame) < len(rows), "aliased": fitted.is_aliased.any()}
    if not penalties and options.get("se") != "none":
        errors, said["repaired_variance"] = fitted.errors(**kind), fitted.covariance(**kind)[1]
        clusters = kind.get("cluster", []) * (kind.get("se", "auto") == "auto")
        said["few_clusters"] = fitted.frame[clusters].nunique().min() < 10
    if terms.instrumented:
        said["weak_instruments"] = first_stage_f(rows, terms, sample, **kind) < 10
    return Answer(estimates, errors, fitted.n, {code for code, holds in said.items() if holds})
