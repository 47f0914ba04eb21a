"""Prints the dependencies of pyproject.toml, pinned to their lower bounds."""

import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    print(*(requirement.replace(">=", "==") for requirement in project["dependencies"]))
