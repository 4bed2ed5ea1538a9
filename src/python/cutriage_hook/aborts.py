"""Makes a process that uses a GPU print its Python stack when it aborts.

With PyTorch's cache off, a tensor's destructor calls cudaFree. After a fault that fails, and Python aborts with no
traceback. The driver also aborts the process once it has written a core dump.
"""

import faulthandler

STANDARD_ERROR = 2


def print_the_stack_at_an_abort() -> None:
    # The job, or pytest, may have chosen another file.
    if not faulthandler.is_enabled():
        faulthandler.enable(STANDARD_ERROR)
