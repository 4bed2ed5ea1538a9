"""A batch on a test file with two real faults."""

import json

from driver.case import Case, expect

FILE = "two_faults_test.py"
GUILTY = [f"{FILE}::test_scale[1]", f"{FILE}::test_sum[2]"]


def each_fault_goes_to_its_test(work):
    (work.folder / FILE).write_text(work.fixture(FILE).read_text())
    runner = json.dumps([work.python, "-m", "pytest"])
    # Starting PyTorch is slow, and the wait after each test should be evidence enough.
    (work.folder / "nightly.toml").write_text(f'[[job]]\npytest = "{FILE}"\ncommand = {runner}\nreruns = 0\n')
    run = work.cutriage("nightly.toml", subcommand="batch")
    report = run.report()
    named = sorted(test for finding in report["findings"] for test in finding["tests"])
    expect(named == GUILTY, f"the tests named are {named}: {run.verdict()}")
    tests = report["jobs"][0]["run"]["tests"]
    others = [test["state"] for test in tests if test["name"] not in GUILTY]
    expect(others == ["passed"] * 6, f"the other tests are {others}")
    return "The evidence was " + " and ".join(finding["test_evidence"] for finding in report["findings"]) + "."


CASES = [Case("nightly.two_faults", each_fault_goes_to_its_test, packages=["torch", "pytest"])]
