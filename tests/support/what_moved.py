#!/usr/bin/env python3
"""what_moved.py NEWEST: lists the packages in that folder of tools whose versions are not the pinned ones."""

import importlib.metadata
import json
import sys
from pathlib import Path


def python_packages(environment):
    folders = [str(folder) for folder in environment.glob("lib/python3.*/site-packages")]
    return {found.name: found.version for found in importlib.metadata.distributions(path=folders)}


def conda_package(environment):
    """The package that the environment is named after."""
    records = [json.loads(file.read_text()) for file in environment.glob("conda-meta/*.json")]
    return {record["name"]: record["version"] for record in records if record["name"] == environment.name}


def versions(tools):
    found = python_packages(tools / "torch") | python_packages(tools / "torch-newest")
    return found | conda_package(tools / "openmpi") | conda_package(tools / "mpich")


newest = Path(sys.argv[1])
pinned = versions(newest.parent)
moved = [
    f"{name} {pinned[name]} -> {version}"
    for name, version in sorted(versions(newest).items())
    if pinned.get(name, version) != version
]
print("The packages that have moved:", *(moved or ["none"]), sep="\n")
