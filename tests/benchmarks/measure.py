"""What every benchmark uses: a way to time commands, and a way to show a figure beside its target."""

import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass
class Bench:
    cutriage: Path
    # The folder that tests/install-tools fills.
    tools: Path
    misses: int = 0

    def show(self, what, figure, target, holds):
        """Prints one result. If the target does not hold, the whole run exits 1."""
        if not holds:
            self.misses += 1
        print(f"{'ok  ' if holds else 'MISS'} {what}: {figure} (target: {target})", flush=True)


def best_seconds(*commands, rounds=7):
    """Each command's best time, since a busy machine only ever adds to it. They take turns."""
    times = [[] for _ in commands]
    for _ in range(rounds):
        for command, taken in zip(commands, times):
            start = time.perf_counter()
            subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=False)
            taken.append(time.perf_counter() - start)
    return [min(taken) for taken in times]
