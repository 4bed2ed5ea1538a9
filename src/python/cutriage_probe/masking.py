"""Keeps the job's secrets out of what the probe writes. The rank's wrapper says what they are."""

from __future__ import annotations

import os

MASK = "[redacted]"
# The longest first, since one may hold another.
_SECRETS = sorted(filter(None, os.environ.get("CUTRIAGE_SECRETS", "").split("\n")), key=len, reverse=True)


def masked(text: str) -> str:
    for secret in _SECRETS:
        # An error may quote it as `repr` does.
        text = text.replace(secret, MASK).replace(repr(secret)[1:-1], MASK)
    return text
