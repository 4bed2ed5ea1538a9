#!/usr/bin/env python3
"""check_xml_samples.py CUTRIAGE FOLDER: reads a real sanitizer's XML, and other projects' suppression files.

The samples are other people's, so they are not in this repository. `fixtures/initcheck` has the same formats.
"""

import json
import subprocess
import sys
from pathlib import Path

cutriage = sys.argv[1]
samples = Path(sys.argv[2])


def report(name, options=()):
    command = [cutriage, "report", "--format", "json", *options, samples / name]
    return json.loads(subprocess.check_output(command))


finding = report("initcheck-pytorch-2025.1.xml")["findings"][0]
caller = finding["caller"]
facts = [finding["kernel"], finding["address"], finding["size"], caller["function"], caller["source"]["line"]]
assert facts == [None, "0xb11c8ba00", 1, "validate", 116], facts

suppressions = []
for project in ("cccl", "mallard", "rapidsmpf"):
    suppressions += ["--suppressions", samples / "suppressions" / f"{project}.xml"]
assert report("clean-2025.1.xml", suppressions)["verdict"] == "clean"
assert report("initcheck-pytorch-2025.1.xml", suppressions)["verdict"] == "fault"
print(f"the XML samples in {samples} are read as expected")
