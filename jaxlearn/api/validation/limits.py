"""The sizes that the leave-one-out shortcuts work within."""

from jaxlearn.api.inference.linearized import MAX_MATRIX

COMPONENT_CHUNK = 64
MAX_REFITS = 2000  # of rows that have no shortcut


def require_room(size: int) -> None:
    if size > MAX_MATRIX:
        raise ValueError(
            f"cv='loo' would need a dense {size} x {size} matrix here ({8e-9 * size**2:.1f} GB, and several copies), "
            f"and the limit is {MAX_MATRIX} x {MAX_MATRIX}. Use a count of folds."
        )
