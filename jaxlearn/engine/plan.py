"""How a request will be computed. `planning.make_plan` chooses it, and the rest of the engine follows it."""

import enum
from typing import NamedTuple

from jaxlearn.engine.algebra import SpaceChoices
from jaxlearn.engine.method import Capacity, Method, Scope
from jaxlearn.engine.routes import Route
from jaxlearn.numerics.storage import Shape
from jaxlearn.solvers import Solver
from jaxlearn.solvers.decomposition import Decomposition
from jaxlearn.solvers.loop import Recording

MAX_WEIGHTINGS = 64  # whose weights are in memory at one time, and which share one reading of X for Gram matrices


class Scheduler(enum.Enum):
    """What runs the weightings, such as the folds."""

    ONE_PROGRAM = "together, in one traced program"
    STREAMS = "side by side"
    IN_TURN = "in turn"
    SEPARATELY = "separately, since each standardizes its own table"


class Plan(NamedTuple):
    """How a call will be computed. `jaxlearn.plan` returns one, and printing it gives the main choices in words.

    Attributes:
        route: which form of the objective is solved.
        solver: what takes the steps.
        reductions: what is done to the problem before it is solved, in order.
        shape: of the matrix that the solver multiplies by, with any padding and column of ones.
        table_shape, storage: the shape of X as it was given, and in words how that matrix is stored.
        n_lams, n_weightings: the lambdas of a path, and the paths: one on all rows, and one for each fold.
        scheduler: what runs the weightings.
        batch_size: how many weightings share a program.
        streams: how many batches run side by side.
        memory: the bytes that the fits are expected to need at their peak, beyond the data and the compiler's own.

    The other fields are internal:
        method: what shapes the compiled programs.
        subproblems: those of each capacity. `orthonormal` is the one for a kink at lam = 0.
        space: the choices of the dual route.
        in_memory: how many weightings may be prepared at a time.
        budget: the steps between two returns to the host.
        on_gram: a squared loss is solved on its Gram matrix.
        retries: fits that a shortcut cannot certify are solved again without it.
        is_compact: each segment's coefficients lose their unused features as soon as it is done.
        n_orthonormal: how many of the last lambdas, which are 0, are solved on orthonormal columns.
        refits_orthonormal: so are the refits of a relaxed lasso.
        recording: the room for a trace.

    >>> import jaxlearn as jl
    >>> lasso = jl.Objective(jl.losses.Squared(), jl.penalties.L1())
    >>> plan = jl.plan(lasso, [[-1.0], [0.0], [1.0]], [-2.0, 1.0, 2.0])
    >>> type(plan.solver).__name__, plan.reductions
    ('ProximalNewton', ('padding',))
    """

    route: Route
    solver: Solver
    reductions: tuple[str, ...]
    shape: Shape
    n_lams: int
    n_weightings: int
    method: Method
    table_shape: tuple[int, ...] = ()
    storage: str = "dense"
    subproblems: tuple[Capacity, ...] = (Capacity(0),)
    orthonormal: Capacity = Capacity(0)
    space: SpaceChoices | None = None
    scheduler: Scheduler = Scheduler.IN_TURN
    batch_size: int = 1
    streams: int = 1
    memory: int = 0
    in_memory: int = 1
    budget: int = 1
    on_gram: bool = False
    retries: bool = False
    is_compact: bool = False
    n_orthonormal: int = 0
    refits_orthonormal: bool = False
    recording: Recording = Recording()

    @property
    def capacities(self) -> tuple[int, ...]:
        """The sizes that the working set may have, in features. Each is compiled only if it is reached."""
        has_working_sets = self.method.scope is Scope.WORKING_SET
        return tuple(capacity.features for capacity in self.subproblems if has_working_sets)

    def __repr__(self) -> str:
        shape, (rows, features) = self.shape, self.table_shape
        batches = f", {self.batch_size} to a program" * (1 < self.batch_size < self.n_weightings)
        streams = f" on {self.streams} cores" * (self.streams > 1)
        order = f", {self.scheduler.value}{streams}" if self.batch_size < self.n_weightings else ", together"
        solved_as = f"solved as {shape.rows:,} x {shape.features:,}"
        solved_as = f"for {shape.features:,} parameters" if self.route is Route.MODEL else solved_as
        lines = {
            "route": self.route.value,
            "reductions": ", ".join(self.reductions + ("Gram matrix",) * self.on_gram) or "none",
            "X": f"{rows:,} x {features:,}, {solved_as}, {self.storage}",
            "solver": f"{type(self.solver).__name__}, on {self._scope()}",
            "lambdas": f"{self.n_lams:,}, {self.method.lanes} at a time",
            "paths": f"{self.n_weightings:,}" + (order + batches) * (self.n_weightings > 1),
            "memory": f"about {self.memory / 1e6:,.0f} MB" if self.memory >= 1e6 else "under 1 MB",
        }
        return "\n".join(["Plan", *(f"  {name:<11}{text}" for name, text in lines.items())])

    def _scope(self) -> str:
        if isinstance(self.solver, Decomposition):
            return f"{self.solver.size:,} rows at a time"
        if self.method.scope is Scope.ROW_SPACE:
            return "the principal components"
        sizes = ", then ".join(f"{size:,}" for size in self.capacities)
        scope = f"working sets of {sizes} features" if len(self.capacities) > 1 else "the whole problem"
        return scope + ", but at lam = 0 on orthonormal columns" * bool(self.n_orthonormal or self.refits_orthonormal)
