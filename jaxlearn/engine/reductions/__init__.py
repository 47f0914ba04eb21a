"""Reductions turn a request into one that is easier to fit, and its fits back into those that were asked for.

Each is a function from a request to the new request and a function back. `Reduced` applies them all.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxlearn.engine.request import Request
from jaxlearn.engine.state import Outcome
from jaxlearn.numerics.arrays import Indices, Matrix, Numbers
from jaxlearn.results import Trace
from jaxlearn.results.basis import Basis


class OnFeatures(NamedTuple):
    """What the derivatives of a kernel fit need of the fit on explicit features that it came from."""

    coef: Numbers
    landmarks: Indices | None = None
    whitening: Matrix | None = None


class Solved(NamedTuple):
    """The paths of some of a request's weightings. The arrays start with the axes (weightings, lambdas)."""

    weightings: Sequence[int]
    lam: Numbers
    fits: Outcome
    trace: Trace | None = None
    basis: Basis | None = None
    on_features: OnFeatures | None = None


Back = Callable[[Solved], Solved]
Reduction = Callable[[Request], tuple[Request, Back]]


class Reduced(NamedTuple):
    """A request after some reductions, with their names and their ways back."""

    request: Request
    names: tuple[str, ...] = ()
    backs: tuple[Back, ...] = ()

    def by(self, name: str | None, reduction: Reduction) -> "Reduced":
        """A plan lists the reduction by its name. One that leaves the problem as it is has none."""
        request, back = reduction(self.request)
        return Reduced(request, self.names if name is None else (*self.names, name), (*self.backs, back))

    def back(self, solved: Solved) -> Solved:
        for back in reversed(self.backs):
            solved = back(solved)
        return solved
