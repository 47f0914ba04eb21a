"""List the experiments, or run some. Each prints what it found, and saves a figure and its numbers."""

import argparse
import importlib
import json
import textwrap
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

from experiments.outcome import STYLE

NAMES = (
    "step_sizes",
    "rates",
    "ridge",
    "risk",
    "duality",
    "margins",
    "feature_map",
    "hypergradient",
    "sparse_network",
    "guarantees",
    "own_solver",
    "worst_cases",
)
EXPERIMENTS = {name: importlib.import_module(f"experiments.{name}") for name in NAMES}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="an experiment's name or number, or all")
    parser.add_argument("--small", action="store_true", help="a quicker size, with the same finding")
    parser.add_argument("--output", type=Path, default=Path("output"), help="the folder to save in (default: output)")
    parser.add_argument("--pdf", action="store_true", help="save figures as PDF, for a paper")
    options = parser.parse_args(arguments)
    numbered = {str(number): name for number, name in enumerate(NAMES, 1)}
    names = [numbered.get(name, name) for name in options.names]
    if unknown := set(names) - {*NAMES, "all"}:
        parser.error(f"unknown experiment {', '.join(sorted(unknown))}; choose from all, {', '.join(NAMES)}")
    if not names:
        print(*(f"{number:>2}  {name:15} {EXPERIMENTS[name].__doc__}" for number, name in numbered.items()), sep="\n")
        print("\nRun one with: python -m experiments NAME, or all.")
    for name in NAMES if "all" in names else names:
        options.output.mkdir(parents=True, exist_ok=True)
        picture, record = options.output / f"{name}.{'pdf' if options.pdf else 'png'}", options.output / f"{name}.json"
        with jax.enable_x64(True), plt.rc_context(STYLE):
            finding, numbers, figure = EXPERIMENTS[name].run(options.small)
            figure.savefig(picture)
        plt.close(figure)
        record.write_text(json.dumps(numbers, default=lambda array: np.asarray(array).tolist()))
        print(textwrap.fill(f"{name}: {finding}", 100), f"Saved {picture} and {record}\n", sep="\n", flush=True)


if __name__ == "__main__":
    main()
