"""Starts cutriage's hook, then steps aside for the sitecustomize that Python would have found."""

import os
import sys


def leave_the_path() -> None:
    """Takes our folder off sys.path. It stays in PYTHONPATH, so child processes load the hook too."""
    folder = os.path.dirname(os.path.abspath(__file__))
    for entry in list(sys.path):
        if entry and os.path.abspath(entry) == folder:
            sys.path.remove(entry)
            sys.path_importer_cache.pop(entry, None)


try:
    import cutriage_hook

    cutriage_hook.start()
except Exception:
    # The job matters more than the hook. The missing note tells the report that it did not load.
    pass

leave_the_path()

# Where the user has no sitecustomize, this raises the ImportError that Python expects and ignores.
del sys.modules["sitecustomize"]
__import__("sitecustomize")
