"""Comparing findings with a baseline takes time in proportion to their number."""

import json
import subprocess
from pathlib import Path

from .measure import best_seconds

RECORD = """\
========= Invalid __global__ write of size 4 bytes
=========     at kernel_{name}(float *)+0x1b0 in kernels.cu:3
=========     by thread (31,0,0) in block (12,0,0)
=========     Access to 0x7f3a1c000400 is out of bounds
=========
"""
# Kernels whose names differ only in a number, or in what looks like a hash, would be one finding.
DIGITS_AS_LETTERS = str.maketrans("0123456789", "klmnopqrst")
# A report lists no more than this, so a larger baseline is joined from several.
FINDINGS_PER_REPORT = 1000


def write_log(path, first, count):
    records = [RECORD.format(name=str(number).translate(DIGITS_AS_LETTERS)) for number in range(first, first + count)]
    Path(path).write_text("========= COMPUTE-SANITIZER\n" + "".join(records))


def write_baseline(cutriage, path, count):
    findings = []
    for first in range(0, count, FINDINGS_PER_REPORT):
        write_log("earlier.log", first, FINDINGS_PER_REPORT)
        report = json.loads(subprocess.check_output([cutriage, "report", "--format", "json", "earlier.log"]))
        findings += report["findings"]
    assert len({finding["id"] for finding in findings}) == count
    Path(path).write_text(json.dumps({**report, "findings": findings}))


def comparison(cutriage, count):
    """Writes a baseline of `count` findings and a log of a tenth as many, and gives the command that compares them.

    Both sides grow, so comparing every pair would show. Half of the log's findings are new.
    """
    known = count // 20
    write_baseline(cutriage, f"{count}.json", count)
    write_log(f"{count}.log", count - known, 2 * known)
    command = [cutriage, "report", "--format", "json", "--baseline", f"{count}.json", f"{count}.log"]
    findings = json.loads(subprocess.check_output(command))["findings"]
    assert [finding["known"] for finding in findings] == [False] * known + [True] * known
    return command


def run(bench):
    small, large = best_seconds(comparison(bench.cutriage, 1000), comparison(bench.cutriage, 10_000))
    figure = f"{large / small:.1f}x the time for 1,000 ({large:.2f} s, {small:.2f} s)"
    bench.show("a baseline of 10,000 findings", figure, "at most 12x", large <= 12 * small)
