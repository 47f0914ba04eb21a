"""The errors that `find_worst_case` finds, divided by PEPit's exact worst cases, and the time that it takes."""

import time
from typing import NamedTuple

import jax
import numpy as np

from experiments.worst_cases import silver_step
from jaxlearn import solvers, theory

MAX_STEPS = 128


class State(NamedTuple):
    x: jax.Array
    previous: jax.Array
    descended: jax.Array
    k: jax.Array


class Momentum(solvers.Solver):
    """A row of weights for each step: of the gradient, of Nesterov's and the optimized method's momenta, and of
    Polyak's. One class covers all these methods, so that they share their programs."""

    weights: np.ndarray

    def init(self, problem, x):
        return State(x, x, x, 0)

    def step(self, problem, state):
        return momentum_step(problem.grad, state, self.weights[state.k])


def momentum_step(grad, state, weights):
    descended = state.x - weights[0] * grad(state.x)
    x = descended + weights[1] * (descended - state.descended) + weights[2] * (descended - state.x)
    return State(x + weights[3] * (state.x - state.previous), state.x, descended, state.k + 1)


def constant(step, momentum=0.0):
    return Momentum(np.tile([step, 0, 0, momentum], (MAX_STEPS, 1)))


def thetas(n_steps, last_factor):
    theta = [1.0]
    for k in range(n_steps):
        theta.append((1 + (1 + (last_factor if k == n_steps - 1 else 4) * theta[-1] ** 2) ** 0.5) / 2)
    return np.array(theta)


def optimized_gradient(n_steps):
    theta, weights = thetas(n_steps, 8), constant(1.0).weights
    weights[:n_steps, 1:3] = np.c_[theta[:-1] - 1, theta[:-1]] / theta[1:, None]
    return Momentum(weights)


def nesterov(n_steps):
    """The last step has no momentum, so that x is the point that `solvers.Nesterov` reports."""
    theta, weights = thetas(n_steps - 1, 4), constant(1.0).weights
    weights[: n_steps - 1, 1] = (theta[:-1] - 1) / theta[1:]
    return Momentum(weights)


def silver(n_steps):
    weights = constant(1.0).weights
    weights[:n_steps, 0] = silver_step(np.arange(n_steps))
    return Momentum(weights)


def exact_worst_case(solver, n_steps, m, metric):
    from PEPit import PEP
    from PEPit.functions import SmoothStronglyConvexFunction

    pep = PEP()
    f = pep.declare_function(SmoothStronglyConvexFunction, mu=m, L=1.0)
    best, start = f.stationary_point(), pep.set_initial_point()
    pep.set_initial_condition((start - best) ** 2 <= 1)
    state = State(start, start, start, 0)
    for weights in solver.weights[:n_steps].tolist():
        state = momentum_step(f.gradient, state, weights)
    squares = {"gradient_norm": f.gradient(state.x) ** 2, "distance": (state.x - best) ** 2}
    pep.set_performance_metric(squares.get(metric, f(state.x) - f(best)))
    return pep.solve(verbose=0, solver="CLARABEL") ** (0.5 if metric in squares else 1)


def main():
    for n_steps in 10, 100:
        for call in "first", "later":
            began = time.perf_counter()
            theory.find_worst_case(solvers.Nesterov(restart=False), n_steps)
            print(f"{n_steps} steps, {call} call: {time.perf_counter() - began:.1f} s")
    methods = {
        "gradient descent, step 1": (lambda n_steps: constant(1.0), 0.0),
        "gradient descent, step 1.8": (lambda n_steps: constant(1.8), 0.0),
        "gradient descent, step 1.5, m = 0.1": (lambda n_steps: constant(1.5), 0.1),
        "silver steps": (silver, 0.0),
        "optimized gradient method": (optimized_gradient, 0.0),
        "Nesterov": (nesterov, 0.0),
        "heavy ball, step 1, momentum 0.6": (lambda n_steps: constant(1.0, 0.6), 0.0),
        "heavy ball, tuned for m = 0.04": (lambda n_steps: constant(25 / 9, 4 / 9), 0.04),
    }
    for name, (make, m) in methods.items():
        cells = []
        for metric in "suboptimality", "gradient_norm", "distance":
            ratios = [
                theory.find_worst_case(make(k), k, 1.0, m, metric=metric).error
                / exact_worst_case(make(k), k, m, metric)
                for k in (3, 7, 15)
            ]
            cells.append(f"{min(ratios):.3f} to {max(ratios):.3f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
