"""Stands in for the user's script where a launcher runs nothing but Python scripts, and becomes the rank wrapper.

Usage: cutriage_start_rank.py [--local_rank=N] CUTRIAGE PART [-m] SCRIPT ARGUMENT...
"""

import os
import sys


def main() -> None:
    words = sys.argv[1:]
    # The launcher puts this straight after its script, so it moves to straight after the user's.
    local_rank = [words.pop(0)] if words[0].startswith("--local_rank=") else []
    cutriage, part, *job = words
    after_script = 2 if job[0] == "-m" else 1
    job[after_script:after_script] = local_rank
    os.execv(cutriage, [cutriage, "__rank", part, "exec", sys.executable, "-u", *job])


if __name__ == "__main__":
    main()
