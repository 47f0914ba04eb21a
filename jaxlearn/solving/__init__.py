"""The traceable layer: `solve` and `minimize`, which work under `jit` and `vmap` and report failure in `status`."""
