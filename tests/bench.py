#!/usr/bin/env python3
"""Times cutriage beside its peers, in one run, and prints each ratio against its target.

Each file in tests/benchmarks/ is one benchmark. To add one, write a file there with a function `run(bench)`. It is
called in an empty folder, and measure.py describes `bench`.
"""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import ROOT, Bench


def benchmark_names():
    files = (ROOT / "tests/benchmarks").glob("*.py")
    return sorted(file.stem for file in files if file.stem != "measure")


def build_release():
    subprocess.run(["cargo", "build", "--release", "--locked", "--quiet"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/cutriage"


def main():
    known = benchmark_names()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)}; default: all")
    parser.add_argument("--cutriage", type=Path, help="time this binary, in place of a new release build")
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in known:
            parser.error(f"there is no benchmark `{name}`; choose from {', '.join(known)}")

    tools = Path(subprocess.check_output(ROOT / "tests/install-tools", text=True).strip())
    cutriage = arguments.cutriage or build_release()
    os.environ["PATH"] = f"{tools}/sanitizer-13.2/bin:{os.environ['PATH']}"
    os.environ["LD_LIBRARY_PATH"] = f"{tools}/driver/cuda-compat"

    bench = Bench(cutriage.resolve(), tools)
    for name in arguments.names or known:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            importlib.import_module(f"benchmarks.{name}").run(bench)
            os.chdir(ROOT)
    return 1 if bench.misses else 0


if __name__ == "__main__":
    sys.exit(main())
