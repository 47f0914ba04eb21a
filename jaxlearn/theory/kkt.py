import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.tracing import is_printable
from jaxlearn.numerics.trees import PyTree

CONDITIONS = ("stationarity", "primal_feasibility", "dual_feasibility", "complementary_slackness")


class KKT(eqx.Module):
    """How far a point and its multipliers are from the Karush-Kuhn-Tucker conditions, in the problem's own units.

    Attributes:
        stationarity: the largest entry of the Lagrangian's gradient; with a penalty, of its smallest subgradient.
        primal_feasibility: the largest |eq(x)| or positive ineq(x).
        dual_feasibility: how far the lowest multiplier of an inequality is below zero.
        complementary_slackness: the largest |multiplier * ineq(x)|.
        products: each multiplier * ineq(x), shaped as `ineq` gives its values.
        active: likewise, whether each inequality is tight or violated, to within the tolerance.
        holds: for each condition by name, whether it is within the tolerance, relative to the sizes of its terms.
        satisfied: whether all four are.

    >>> from jaxlearn import theory
    >>> report = theory.Lagrangian(lambda x: x**2, ineq=lambda x: 1 - x).kkt(2.0, theory.Multipliers(ineq=4.0))
    >>> print(report)
    KKT conditions: not satisfied
      stationarity             0.0e+00  holds
      primal feasibility       0.0e+00  holds
      dual feasibility         0.0e+00  holds
      complementary slackness  4.0e+00  fails
    """

    stationarity: Array
    primal_feasibility: Array
    dual_feasibility: Array
    complementary_slackness: Array
    products: PyTree
    active: PyTree
    holds: dict[str, Array]

    @property
    def satisfied(self) -> Array:
        return jnp.stack(list(self.holds.values())).all(axis=0)

    def __repr__(self) -> str:
        if not is_printable(self, self.stationarity) or self.stationarity.ndim:
            return eqx.tree_pformat(self)
        lines = [f"KKT conditions: {'satisfied' if self.satisfied else 'not satisfied'}"]
        for name in CONDITIONS:
            verdict = "holds" if self.holds[name] else "fails"
            lines.append(f"  {name.replace('_', ' '):24} {float(getattr(self, name)):.1e}  {verdict}")
        return "\n".join(lines)
