"""A report on the core dump of a full GPU, with and without cuda-gdb."""

import subprocess

from .measure import ROOT, best_seconds


def run(bench):
    subprocess.run([ROOT / "tests/support/make_core.py", "fault", "core", "--sms=132", "--warps=64"], check=True)
    report = [bench.cutriage, "report", "core"]
    alone, with_gdb = best_seconds(report, [*report, "--cuda-gdb", bench.tools / "gdb-13.2/bin/cuda-gdb"], rounds=3)
    figure = f"{alone / with_gdb:.2f}x the time with cuda-gdb ({alone:.2f} s, {with_gdb:.2f} s)"
    bench.show("a dump of 132 full SMs, from its tables", figure, "under 10 s with cuda-gdb", with_gdb < 10)
