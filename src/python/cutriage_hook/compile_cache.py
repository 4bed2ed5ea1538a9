"""Keeps what torch.compile learns during a check out of the user's later runs.

Its autotuners store timings, which a sanitizer distorts, and some of their files ignore the cache's key tag.
"""

import getpass
import os
import tempfile

FOLDER = "TORCHINDUCTOR_CACHE_DIR"
OURS = "cutriage"


def keep_apart() -> None:
    users = os.environ.get(FOLDER) or os.path.join(tempfile.gettempdir(), f"torchinductor_{_user()}")
    # A child process inherits the folder that its parent chose.
    if os.path.basename(users) != OURS:
        os.environ[FOLDER] = os.path.join(users, OURS)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        # A container's user may have no name.
        return f"uid_{os.getuid()}"
