"""The CUDA programs of fixtures/gpu, each built when a case first asks for it."""

import shutil
import subprocess
import threading
from pathlib import Path

from .case import CannotStart, Failed

ROOT = Path(__file__).resolve().parents[3]
FIXTURES = ROOT / "fixtures/gpu"
# Every toolkit from 10 on builds for this, and a newer GPU compiles its PTX when the program starts.
PORTABLE = "sm_75"


class Programs:
    def __init__(self, folder, environment, capability):
        self.folder = folder.resolve()
        self.environment = environment
        self.capability = capability
        self.nvcc = shutil.which("nvcc", path=environment["PATH"])
        self.locks = {}

    def path(self, name):
        program = self.folder / name
        with self.locks.setdefault(name, threading.Lock()):
            if not program.exists():
                self.build(name)
        return program

    def build_all(self):
        for source in sorted(FIXTURES.glob("*.cu")):
            # The others are parts of a Python extension, which its job builds.
            if "int main(" in source.read_text():
                try:
                    self.build(source.stem)
                except Failed as failure:
                    raise CannotStart(str(failure)) from failure

    def build(self, name):
        if not self.nvcc:
            raise Failed("nvcc is not on PATH. Elsewhere, run --build-only --programs FOLDER, and bring that folder")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.run_nvcc("-lineinfo", f"-arch={self.architecture()}", "-o", self.folder / name, FIXTURES / f"{name}.cu")

    def architecture(self):
        """The GPU's own where nvcc knows it, since a driver cannot compile the PTX of a newer toolkit."""
        own = f"sm_{self.capability}"
        if self.capability and own in self.run_nvcc("--list-gpu-code").split():
            return own
        return PORTABLE

    def run_nvcc(self, *arguments):
        command = [self.nvcc, *arguments]
        try:
            done = subprocess.run(
                command, env=self.environment, capture_output=True, text=True, timeout=120, check=False
            )
        except subprocess.TimeoutExpired as error:
            raise Failed("nvcc did not end in 120 s") from error
        if done.returncode != 0:
            raise Failed(f"nvcc failed: {done.stderr.strip()}")
        return done.stdout
