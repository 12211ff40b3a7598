"""Choosing a model's terms by an information criterion, from its summary alone."""

import math
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral

import numpy as np

from lineal._diagnosis import Diagnosis
from lineal._engines.threads import blas_threads
from lineal._errors import InputError, OptionError, require_choice
from lineal._fitted import Fit
from lineal._inference.terms import spans_of
from lineal._refusals import Feature, require_suitable
from lineal._selection.refit import refit_model
from lineal._selection.subsets import Subset, Subsets

# A search for the best subset is refused beyond that many terms, unless its subsets are no more
# than those; and it gives up after about a minute's work.
_MOST_TERMS, _MOST_SUBSETS, _MOST_WORK = 40, 10**6, 6e10
# A share of the squares below this is a perfect fit, which rounding must not tell from another.
_PERFECT, _LEAST_GAIN = 1e-24, 1e-7

_Terms = frozenset[int]


def select_model(
    fitted: Fit, method: str, criterion: str, max_terms: int | None
) -> tuple[Fit, list[Diagnosis]]:
    require_choice("method", method, ("stepwise", "forward", "backward", "best"))
    require_choice("criterion", criterion := str(criterion).lower(), ("bic", "aic"))
    if max_terms is not None and (not isinstance(max_terms, Integral) or max_terms < 0):
        raise OptionError(f"max_terms must be a whole number from 0 up, not {max_terms!r}.")
    require_suitable(Feature.SELECTION, fitted)
    fitted.stored_sums("searched for terms")
    most = None if max_terms is None else int(max_terms)
    with np.errstate(all="ignore"), blas_threads(1):
        search = _Search(fitted, 2.0 if criterion == "aic" else math.log(fitted.n), most)
        chosen = search.best() if method == "best" else search.stepped(method)
    names = [span.name for span in spans_of(fitted)]
    refitted, warnings = refit_model(fitted, [names[at] for at in sorted(chosen)], (), {})
    how = "as the best subset" if method == "best" else method
    selection = f"{len(chosen):,} of {len(names):,} terms, {how} by {criterion.upper()}"
    provenance = refitted.provenance._replace(selection=selection)
    return replace(refitted, provenance=provenance), warnings


class _Search:
    """A search among subsets of terms. As in R, an interaction needs the terms it is made of."""

    def __init__(self, fitted: Fit, price: float, max_terms: int | None) -> None:
        self._subsets, self._n, self._price = Subsets(fitted), fitted.n, price
        terms = [set(span.term) for span in spans_of(fitted)]
        self._room = fitted.n - fitted.require_solution("selection").spent - fitted.design.intercept
        self._all = frozenset(range(len(terms)))
        self._most = len(terms) if max_terms is None else max_terms
        self._parts = [
            {at for at, part in enumerate(terms) if part < term} if len(term) > 1 else set()
            for term in terms
        ]
        self._node_work = 2e5 + 10 * len(fitted.estimates) ** 3

    def _score(self, subset: Subset) -> float:
        if subset.rank >= self._room:
            return math.inf
        return self._n * math.log(max(subset.squares, _PERFECT)) + self._price * subset.rank

    def stepped(self, method: str) -> _Terms:
        """Search as R's `step` does. Stepwise starts from all terms, unless they fit every row."""
        is_saturated = math.isinf(self._score(self._subsets.of(self._all).subset))
        if is_saturated and method == "backward":
            raise InputError("The terms fit every row, so there is no backward step. Go forward.")
        terms = _Terms() if method == "forward" or is_saturated else self._all
        while True:
            now, moves = self._moves(terms, method)
            score, chosen = min(moves, key=lambda move: move[0], default=(math.inf, terms))
            if len(terms) <= self._most and score >= now - _LEAST_GAIN:
                return terms
            terms = chosen

    def _moves(self, terms: _Terms, method: str) -> tuple[float, list[tuple[float, _Terms]]]:
        fit, moves = self._subsets.of(terms), []
        held = set[int]().union(*(self._parts[term] for term in terms))
        for term in sorted(terms - held, reverse=True) if method != "forward" else ():
            # A term that adds nothing goes first.
            is_idle = (subset := fit.without(term)).rank == fit.subset.rank
            moves.append((-math.inf if is_idle else self._score(subset), terms - {term}))
        if method != "backward" and len(terms) < self._most:
            open_terms = (term for term in sorted(self._all - terms) if self._parts[term] <= terms)
            moves += ((self._score(fit.beside(term)), terms | {term}) for term in open_terms)
        return self._score(fit.subset), moves

    def best(self) -> _Terms:
        """Search by branch and bound, since no subset fits better than a set that holds it."""
        count = len(self._all)
        subsets = sum(math.comb(count, size) for size in range(min(self._most, 6) + 1))
        if count > _MOST_TERMS and (self._most > 6 or subsets > _MOST_SUBSETS):
            raise self._too_long()
        starts = (self.stepped(method) for method in ("forward", "stepwise"))
        scored = ((self._score(self._subsets.of(terms).subset), terms) for terms in starts)
        self._least, self._chosen = min(scored, key=lambda pair: pair[0])
        waiting, work = [iter([(_Terms(), self._all)])], 0.0
        while waiting:
            if (node := next(waiting[-1], None)) is None:
                waiting.pop()
            elif (work := work + self._node_work) > _MOST_WORK:
                raise self._too_long()
            else:
                waiting.append(self._branches(*node))
        return self._chosen

    def _offer(self, terms: _Terms, subset: Subset) -> None:
        is_allowed = len(terms) <= self._most and all(self._parts[term] <= terms for term in terms)
        if is_allowed and (score := self._score(subset)) < self._least - _LEAST_GAIN:
            self._least, self._chosen = score, terms

    def _branches(self, forced: _Terms, free: _Terms) -> Iterator[tuple[_Terms, _Terms]]:
        """Yield branches that each drop one free term, and force those that matter more."""
        base = self._subsets.of(forced)
        self._offer(forced, base.subset)
        if len(forced) + 1 >= self._most:
            for term in free if len(forced) < self._most else ():
                self._offer(forced | {term}, base.beside(term))
            return
        whole = self._subsets.of(forced | free)
        self._offer(forced | free, whole.subset)
        drops = sorted(((whole.without(term), term) for term in free), reverse=True)
        order = [term for _, term in drops]
        for at in reversed(range(min(len(drops), self._most - len(forced) + 1))):
            # A forced term adds at least the rank that dropping it would lose.
            rank = base.subset.rank + sum(whole.subset.rank - less.rank for less, _ in drops[:at])
            if self._score(Subset(drops[at][0].squares, rank)) < self._least - _LEAST_GAIN:
                yield forced.union(order[:at]), _Terms(order[at + 1 :])

    def _too_long(self) -> InputError:
        return InputError(
            f"A search for the best subset of {len(self._all):,} terms would take too long. "
            'Give a small max_terms, or use the method "stepwise".'
        )
