#!/usr/bin/env python3
"""Reads the output of cargo test and pytest, and prints each failed test with its message, cut short.

A CI service may keep only the end of a log, so all of it together stays within MOST_CHARACTERS.
"""

import re
import sys

MOST_CHARACTERS = 2600
LEAST_FOR_EACH = 260
CUT = " [...] "

RUST_FAILURE = re.compile(
    r"^---- (\S+) stdout ----\n(.*?)(?=^---- \S+ stdout ----$|^failures:$)", re.MULTILINE | re.DOTALL
)
PYTHON_FAILURE = re.compile(
    r"^_+ ([^_\n][^\n]*) _+\n(.*?)(?=^_+ [^_\n][^\n]* _+$|^=+ [^\n]* =+$)", re.MULTILINE | re.DOTALL
)


def panic_message(output):
    """The first panic's place and message. A later one is often only its consequence."""
    message = output.split(" panicked at ", 1)[-1]
    return re.split(r"^(?:stack backtrace:|note: run with `RUST_BACKTRACE)", message, flags=re.MULTILINE)[0]


def exception_message(output):
    return "\n".join(re.findall(r"^[E>] +(.*)", output, re.MULTILINE)) or output


def shortened(text, most):
    """It keeps both ends, since a message starts with the claim and ends with the command's last words."""
    text = " | ".join(" ".join(line.split()) for line in text.splitlines() if line.strip())
    if len(text) <= most:
        return text
    half = (most - len(CUT)) // 2
    return text[:half] + CUT + text[-half:]


def summary(output):
    failures = [f"{name}\n{panic_message(text)}" for name, text in RUST_FAILURE.findall(output)]
    failures += [f"{name}\n{exception_message(text)}" for name, text in PYTHON_FAILURE.findall(output)]
    shown = failures[: MOST_CHARACTERS // LEAST_FOR_EACH]
    lines = [shortened("FAILED " + failure, MOST_CHARACTERS // len(shown)) for failure in shown]
    if len(failures) > len(shown):
        lines.append(f"The other {len(failures) - len(shown)} failures are above.")
    return lines


if __name__ == "__main__":
    for line in summary(sys.stdin.buffer.read().decode(errors="replace")):
        print(line)
