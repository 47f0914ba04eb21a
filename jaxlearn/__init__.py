"""Penalized risk minimization in JAX: certified lambda paths for any loss."""

import lazy_loader

# Each name is imported when it is first used. Editors and type checkers read __init__.pyi, which lists the same.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submodules=["estimators", "kernels", "losses", "penalties", "solvers", "theory"],
    submod_attrs={
        "api.minimize": ["minimize", "minimize_path"],
        "api.path": ["path"],
        "api.plan": ["plan"],
        "api.solve": ["solve"],
        "api.validation.cross_validate": ["cross_validate"],
        "api.validation.stability": ["stability"],
        "engine.plan": ["Plan"],
        "models": ["Model"],
        "numerics.cache": ["enable_cache"],
        "objective": ["Objective"],
        "operators.matrix_free": ["Operator"],
        "results": ["CrossValidation", "Fit", "Path", "Solution", "SolutionPath", "Stability", "Sweep", "Trace"],
        "results.load": ["load"],
        "status": ["Status"],
        "theory.checks": ["check"],
    },
)
