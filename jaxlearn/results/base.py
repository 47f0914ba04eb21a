from collections.abc import Iterator
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np

from jaxlearn import migrations
from jaxlearn.numerics.arrays import Numbers
from jaxlearn.numerics.tracing import is_printable
from jaxlearn.numerics.trees import Module, PyTree, is_number
from jaxlearn.status import Status


class Trace(eqx.Module):
    """The history of a run. Entry k is after k iterations; the length is `max_iter + 1`, padded with NaN.

    With `trace_every=m`, entry k is after k m iterations, or after the last one.

    Attributes:
        value, gap, residual: as in the result.
        recorded: what the function given as `trace=` returned, stacked; otherwise None.
        iterations: the number of iterations up to each entry.
        passes: the number of passes over the data up to each entry. A gradient is one. Certificates do not count.

    >>> import jaxlearn as jl
    >>> halving = jl.solvers.GradientDescent(step=0.25)
    >>> jl.minimize(lambda x: x**2, 8.0, solver=halving, max_iter=2, trace=lambda x: x).trace.recorded.tolist()
    [8.0, 4.0, 2.0]
    """

    value: Numbers
    gap: Numbers
    residual: Numbers
    recorded: PyTree
    iterations: Numbers
    passes: Numbers

    __setstate__ = migrations.restore


def describe_statuses(status: np.ndarray) -> str:
    counted = zip(*np.unique(np.asarray(status), return_counts=True), strict=True)
    return ". ".join(f"{count} of {np.size(status)} {Status(code).message}" for code, count in counted)


class Result(Module):
    """The fields of every result. docs/certificates.md defines them.

    Arrays are declared as NumPy's. After a traced call, or one on JAX arrays, they are JAX arrays.
    """

    value: np.ndarray
    gap: np.ndarray
    residual: np.ndarray
    status: np.ndarray
    n_iter: np.ndarray

    @property
    def converged(self) -> np.ndarray:
        return self.status == Status.CONVERGED.value

    @property
    def message(self) -> str:
        """The status in words; for many fits, how many have each status."""
        words = describe_statuses(self.status) if np.ndim(self.status) else Status(int(self.status)).message
        lacks_digits = np.asarray(self.value).dtype == np.float32 and np.any(self.status == Status.PRECISION.value)
        return words + "; this is in float32, so try float64 first" * bool(lacks_digits)

    def _summary(self) -> list[str]:
        if np.ndim(self.status):
            return [f"{type(self).__name__} of shape {np.shape(self.status)}: {self.message}"]
        gap = "none" if np.isnan(self.gap) else f"{float(self.gap):.1e}"
        return [
            f"{type(self).__name__}: {self.message}",
            f"  value {float(self.value):.6g}, gap {gap}, residual {float(self.residual):.1e}, "
            f"iterations {int(self.n_iter)}",
        ]

    def __repr__(self) -> str:
        concrete = isinstance(self.status, Status) or is_printable(self, self.status)
        return "\n".join(self._summary()) if concrete else eqx.tree_pformat(self)


class Multipliers(NamedTuple):
    """The Lagrange multipliers of eq(x) = 0 and ineq(x) <= 0, shaped like those values. None where there are none.

    At a solution, the gradient of f + eq . eq(x) + ineq . ineq(x) is zero, and `ineq` is not negative.

    >>> import jaxlearn as jl
    >>> round(float(jl.minimize(lambda x: x**2, 0.0, eq=lambda x: x - 3).multipliers.eq), 2)
    -6.0
    """

    eq: PyTree = None
    ineq: PyTree = None


class Solution(Result):
    """The result of `minimize`.

    Attributes:
        x: the last iterate, with the structure of `x0`.
        value, gap, residual, status, converged, n_iter, message: as in `Fit`. `gap` is NaN.
        multipliers: those of the constraints, as `multipliers.eq` and `multipliers.ineq`.
        trace: a `Trace`, or None.

    >>> import jaxlearn as jl
    >>> jl.minimize(lambda x: (x["a"] - 1) ** 2, {"a": 0.0}).message
    'converged'
    """

    x: PyTree
    trace: Trace | None = None
    multipliers: Multipliers = Multipliers()

    def _summary(self) -> list[str]:
        shown = {"x": self.x} | {f"multipliers.{name}": part for name, part in self.multipliers._asdict().items()}
        return super()._summary() + [
            f"  {name} " + eqx.tree_pformat(part, short_arrays=False).replace("\n", "\n    ")
            for name, part in shown.items()
            if part is not None
        ]


class SolutionPath(Result):
    """The result of `minimize_path`: `Solution`'s arrays with a leading lambda axis. `found[i]` is a `Solution`.

    Attributes:
        x: with the structure of `x0`. Each of its arrays has a row for each lam.
        lams: in the order given. A default grid falls.

    >>> import jaxlearn as jl
    >>> found = jl.minimize_path(lambda x: (x - 3) ** 2 / 2, 0.0, [4.0, 1.0], penalty=jl.penalties.L1())
    >>> len(found), round(float(found[1].x), 3)
    (2, 2.0)
    """

    x: PyTree
    lams: np.ndarray

    def __len__(self) -> int:
        return len(self.lams)

    def __iter__(self) -> Iterator[Solution]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: int | np.integer | jax.Array) -> Solution:
        if np.ndim(self.lams) > 1 or np.ndim(index) or isinstance(index, slice):
            raise ValueError("only one path gives its solutions, and one at a time; index its arrays, as in x[2:5]")
        if isinstance(index, int) and not -len(self) <= index < len(self):
            raise IndexError(f"this path has {len(self)} lambdas, and so none at {index}")
        fields = {name: value for name, value in vars(self).items() if name != "lams"}
        return Solution(**jax.tree.map(lambda leaf: leaf[index] if is_number(leaf) else leaf, fields))
