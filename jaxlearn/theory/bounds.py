import dataclasses

import numpy as np
import numpy.typing as npt


@dataclasses.dataclass(frozen=True)
class Bounds:
    """Textbook bounds on f(x_k) - min f for a convex f, as functions of k, which may be an array.

    They hold for the solvers' default step and, but for the tight one, with a penalty that has a prox too.

    Args:
        smoothness: L, a Lipschitz constant of the gradient.
        distance: R, at least |x_0 - x*|.
        strong_convexity: m.
        initial: f(x_0) - min f, which the linear rates need.

    >>> bounds = Bounds(smoothness=4.0, distance=1.0, strong_convexity=1.0, initial=2.0)
    >>> bounds.gradient_descent([2, 6]).tolist(), float(bounds.nesterov(3)), float(bounds.gradient_descent_linear(1))
    ([2.0, 1.0], 0.5, 1.5)
    """

    smoothness: float
    distance: float
    strong_convexity: float = 0.0
    initial: float = np.inf

    def __post_init__(self) -> None:
        if min(dataclasses.astuple(self)) < 0 or self.strong_convexity > self.smoothness:
            raise ValueError(f"no constant may be negative, nor strong_convexity above smoothness, but got {self}")

    def gradient_descent(self, k: npt.ArrayLike) -> np.ndarray:
        """2 L R^2 / (k + 2). It holds for MM too, if the surrogate exceeds f by at most L |x - anchor|^2 / 2.

        If that surrogate's curvature changes between steps, R must bound |x - x*| wherever f(x) <= f(x_0).
        """
        return self._after_a_step(k, np.add(k, 2))

    def gradient_descent_tight(self, k: npt.ArrayLike) -> np.ndarray:
        """L R^2 / (4 k + 2), for an objective with no prox. `worst_case_huber(k)` attains it."""
        return self.smoothness * self.distance**2 / (4 * np.asarray(k) + 2)

    def nesterov(self, k: npt.ArrayLike) -> np.ndarray:
        """2 L R^2 / (k + 1)^2, for `Nesterov(restart=False)`."""
        return self._after_a_step(k, np.add(k, 1.0) ** 2)

    def gradient_descent_linear(self, k: npt.ArrayLike) -> np.ndarray:
        """(1 - m / L)^k (f(x_0) - min f)."""
        return self.initial * (1 - self.strong_convexity / self.smoothness) ** np.asarray(k)

    def nesterov_linear(self, k: npt.ArrayLike) -> np.ndarray:
        """(1 - sqrt(m / L))^k (f(x_0) - min f + m R^2 / 2), for `Nesterov(restart=False, strong_convexity=m)`."""
        start = self.initial + self.strong_convexity * self.distance**2 / 2
        return start * (1 - (self.strong_convexity / self.smoothness) ** 0.5) ** np.asarray(k)

    def _after_a_step(self, k: npt.ArrayLike, divisor: np.ndarray) -> np.ndarray:
        return np.where(np.asarray(k) > 0, 2 * self.smoothness * self.distance**2 / divisor, self.initial)
