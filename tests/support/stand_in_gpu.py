"""What a GPU would do for a Python job, under the stand-in sanitizer."""

import subprocess
import sys

ERROR = "CUDA error: an illegal memory access was encountered"


def work():
    subprocess.run(["gpu", "ok"], check=True)


def fault(depth=1):
    """The sanitizer reports a write out of bounds from the caller's line, and the call raises as PyTorch does."""
    caller = sys._getframe(depth)
    subprocess.run(["gpu", "fault", "scatter_rows", caller.f_code.co_filename, str(caller.f_lineno)], check=True)
    raise RuntimeError(ERROR)
