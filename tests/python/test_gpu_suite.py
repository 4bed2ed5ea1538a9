"""The GPU suite's driver, given cases that misbehave. tests/suite/gpu.rs runs the real cases."""

import json
import os
import signal
import subprocess
import sys
import tarfile
import textwrap
import time
from pathlib import Path

import pytest

RUN = Path(__file__).resolve().parents[1] / "gpu/run.py"
# The suite must work with the oldest Python that a cluster may have.
PYTHON = Path(os.environ["CUTRIAGE_TEST_TOOLS"], "python-3.8/bin/python")
CASES = """
import os, time
from driver.case import Case, expect

def passes(work):
    work.run("echo", "raw words", name="echo")

def fails(work):
    expect(False, "the kernel is another")

def raises(work):
    return {}["findings"]

def hangs(work):
    work.run("sh", "-c", "echo so far; setsid sleep 600 & echo $! > pid; sleep 600", name="job")

def is_deaf(work):
    work.run("sh", "-c", "trap '' TERM; echo $$ > pid; exec sleep 600", name="job")

def is_stuck_in_its_own_code(work):
    time.sleep(600)

def stamps(work):
    start = time.monotonic()
    work.run("sleep", "0.3", name="sleep")
    return f"{start} {time.monotonic()}"

def names_gpus(work):
    return work.run("printenv", "CUDA_VISIBLE_DEVICES", name="gpus").last_line()

def writes_much(work):
    os.mkfifo(work.folder / "pipe")
    (work.folder / "small.log").write_text("kept")
    (work.folder / "repetitive.xml").write_text("<record></record>" * 2_000_000)
    for number in range(3):
        (work.folder / f"{number}.dump").write_bytes(b"first" + os.urandom(6_000_000 + number) + b"last")
"""
TWO_GPUS = """
#include <string.h>
int cuInit(int flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "Imagined"); return 0; }
int cuDeviceTotalMem_v2(size_t *size, int device) { *size = 16UL << 30; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { *value = attribute == 75 ? 8 : 6; return 0; }
"""


class Suite:
    def __init__(self, folder):
        self.folder = folder
        self.out = folder / "out"

    def start(self, cases, *arguments, **environment):
        (self.folder / "cases").mkdir(exist_ok=True)
        (self.folder / "cases/mine.py").write_text(f"{CASES}\nCASES = [{textwrap.dedent(cases)}]\n")
        command = [PYTHON, RUN, "--cutriage", "true", "--cases", "cases", "--out", self.out, *arguments]
        environment = {**os.environ, **environment}
        return subprocess.Popen(
            command, cwd=self.folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def run(self, cases, *arguments, **environment):
        return self.finish(self.start(cases, *arguments, **environment))

    def finish(self, child):
        self.said = child.communicate(timeout=120)[0]
        self.exit_code = child.returncode
        return self

    def results(self, field):
        cases = json.loads((self.out / "summary.json").read_text())["cases"]
        return {name: result[field] for name, result in cases.items()}

    def packed(self):
        with tarfile.open(self.out / "gpu-suite.tar.gz") as archive:
            return {member.name.removeprefix("gpu-suite/"): archive.extractfile(member).read() for member in archive}

    def has_ended(self, pid_file):
        stat = Path("/proc", (self.out / pid_file).read_text().strip(), "stat")
        return not stat.exists() or stat.read_text().split()[2] == "Z"


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    cases = """
        Case("fails", fails), Case("raises", raises), Case("hangs", hangs, seconds=2), Case("passes", passes),
        Case("asks", lambda work: "Seven.", question="How many?"), Case("lacks", passes, packages=["no_such_package"]),
    """
    return Suite(tmp_path_factory.mktemp("mixed")).run(cases, "--cpu", "--workers", "1")


def test_a_case_that_fails_raises_or_hangs_loses_no_other(mixed):
    assert mixed.results("status") == {
        "fails": "FAILED",
        "raises": "BROKEN",
        "hangs": "FAILED",
        "passes": "passed",
        "asks": "answered",
        "lacks": "skipped",
    }
    assert mixed.exit_code == 1


def test_a_question_is_printed_with_its_answer(mixed):
    assert "How many?\n             Seven.\n" in mixed.said


def test_the_summary_gives_the_command_that_repeats_what_did_not_pass(mixed):
    assert "tests/gpu/run.py fails raises hangs\n" in (mixed.out / "summary.txt").read_text()


def test_the_output_of_a_case_that_hung_is_in_the_archive(mixed):
    assert mixed.packed()["hangs/job.txt"] == b"so far\n"


def test_a_case_that_hung_leaves_no_process(mixed):
    assert mixed.has_ended("hangs/pid")


def test_a_skipped_case_does_not_fail_the_suite(suite):
    assert suite.run('Case("a", passes), Case("b", passes, commands=["no-such-command"])', "--cpu").exit_code == 0


def test_a_suite_that_skipped_everything_does_not_pass(suite):
    assert suite.run('Case("a", passes, packages=["no_such_package"])', "--cpu").exit_code == 1


def test_the_budget_ends_even_cases_that_will_not_stop_and_names_those_that_got_no_turn(suite):
    cases = 'Case("deaf", is_deaf), Case("stuck", is_stuck_in_its_own_code), Case("late", passes)'
    suite.run(cases, "--cpu", "--workers", "2", "--budget", "4")
    assert json.loads(suite.packed()["summary.json"])["cases"].keys() == {"deaf", "stuck", "late"}
    assert suite.results("status") == {"deaf": "FAILED", "stuck": "UNFINISHED", "late": "NOT RUN"}
    assert suite.has_ended("deaf/pid")


def test_an_interrupt_still_leaves_the_summary_and_the_archive(suite):
    child = suite.start('Case("passes", passes), Case("hangs", hangs)', "--cpu", "--workers", "1")
    while not (suite.out / "hangs/pid").exists():
        assert child.poll() is None
        time.sleep(0.05)
    child.send_signal(signal.SIGINT)
    suite.finish(child)
    assert "interrupted" in suite.results("detail")["hangs"]
    assert suite.packed()["passes/echo.txt"] == b"raw words\n"


def test_a_case_that_asks_to_run_alone_overlaps_no_other(suite):
    suite.run('Case("a", stamps), Case("alone", stamps, alone=True), Case("b", stamps)', "--cpu", "--workers", "3")
    spans = {name: [float(stamp) for stamp in detail.split()] for name, detail in suite.results("detail").items()}
    assert spans["alone"][1] <= min(spans["a"][0], spans["b"][0])


def test_a_hang_among_those_that_run_alone_does_not_starve_the_others(suite):
    cases = 'Case("hangs", hangs, alone=True), Case("next", passes, alone=True), Case("other", passes)'
    suite.run(cases, "--cpu", "--workers", "2", "--budget", "6")
    assert suite.results("status") == {"hangs": "FAILED", "next": "passed", "other": "passed"}
    assert "It shared the GPU" in suite.said


def test_the_archive_stays_under_16_mb_by_cutting_the_largest_files_and_naming_them(suite):
    packed = suite.run('Case("much", writes_much)', "--cpu").packed()
    assert (suite.out / "gpu-suite.tar.gz").stat().st_size < 16_000_000
    whole = {"much/small.log", "much/repetitive.xml", "much/0.dump", "much/1.dump"}
    assert packed.keys() == {"summary.txt", "summary.json", "much/2.dump.ends", *whole}
    assert packed["much/2.dump.ends"].startswith(b"first") and packed["much/2.dump.ends"].endswith(b"last")
    assert b"still in the folder: much/2.dump" in packed["summary.txt"]


def test_a_case_sees_only_as_many_of_the_visible_gpus_as_it_asks_for(suite):
    compile_driver = ["gcc", "-shared", "-fPIC", "-x", "c", "-o", suite.folder / "libcuda.so.1", "-"]
    subprocess.run(compile_driver, input=TWO_GPUS, text=True, check=True)
    cases = 'Case("one", names_gpus), Case("two", names_gpus, gpus=2), Case("three", names_gpus, gpus=3)'
    suite.run(cases, LD_LIBRARY_PATH=str(suite.folder), CUDA_VISIBLE_DEVICES="5,3")
    assert suite.said.startswith("2 x Imagined (sm_86, 16 GiB)")
    assert suite.results("detail") == {"one": "5", "two": "5,3", "three": "it needs 3 GPUs"}


def test_with_no_gpu_it_refuses_to_start_and_names_the_rehearsal(suite):
    suite.run('Case("a", passes)', CUDA_VISIBLE_DEVICES="")
    assert (suite.exit_code, "--cpu" in suite.said, suite.out.exists()) == (2, True, False)


def test_a_name_that_matches_no_case_is_refused(suite):
    suite.run('Case("group.a", passes)', "--cpu", "group", "grop")
    assert (suite.exit_code, "no case matches `grop`" in suite.said) == (2, True)


def test_a_folder_with_earlier_results_is_refused(suite):
    suite.run('Case("a", passes)', "--cpu")
    suite.run('Case("b", passes)', "--cpu")
    assert (suite.exit_code, suite.results("status")) == (2, {"a": "passed"})


@pytest.mark.parametrize("python", [PYTHON, sys.executable])
def test_the_real_cases_load(python):
    names = subprocess.check_output([python, RUN, "--list"], text=True).split()
    assert {"planted", "healthy", "question", "slowdown"} <= {name.split(".")[0] for name in names}
