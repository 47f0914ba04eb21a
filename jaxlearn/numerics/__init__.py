"""Helpers on arrays and pytrees: their types, `jit` and `vmap`, linear algebra, and roots."""
