"""Name the device that JAX computes on, and measure the rates that put a floor under every time."""

import os
import timeit

import jax
import jax.numpy as jnp
import numpy as np

SIDE = 2000
STREAM = 1 << 25  # numbers, which no cache holds


def seconds(function, *arrays):
    function = jax.jit(function)
    return min(timeit.repeat(lambda: function(*arrays).block_until_ready(), number=1, repeat=6))


def product_rate(dtype):
    square = jnp.ones((SIDE, SIDE), dtype)
    return 2 * SIDE**3 / seconds(lambda a: jnp.matmul(a, a, precision="highest"), square) / 1e9


def main():
    jax.config.update("jax_enable_x64", True)
    device, stream = jax.devices()[0], jnp.ones((STREAM // 1024, 1024))
    bandwidth = stream.nbytes / seconds(jnp.dot, stream, np.ones(1024)) / 1e9
    print(
        f"Device: {device.device_kind}, on a host with {os.cpu_count()} cores and JAX {jax.__version__}. "
        f"Matrix products: {product_rate(float):.0f} GFLOP/s in float64 and {product_rate(np.float32):.0f} in float32. "
        f"Reading memory: {bandwidth:.0f} GB/s.\n"
    )


if __name__ == "__main__":
    main()
