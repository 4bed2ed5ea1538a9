"""What this machine has, and the environment that the cases get on it."""

from __future__ import annotations

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from .case import CannotStart
from .programs import ROOT, Programs

# The driver is asked in a child, so that the suite's own process never holds the GPU or hangs on it.
LIST_GPUS = """
import ctypes, json
cuda, number, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_size_t()
def ask(function, *arguments):
    status = function(*arguments)
    if status != 0:
        raise SystemExit(f"{function.__name__} gave error {status}")
    return number.value
ask(cuda.cuInit, 0)
gpus = []
for index in range(ask(cuda.cuDeviceGetCount, ctypes.byref(number))):
    device = ask(cuda.cuDeviceGet, ctypes.byref(number), index)
    name = ctypes.create_string_buffer(256)
    ask(cuda.cuDeviceGetName, name, 256, device)
    ask(cuda.cuDeviceTotalMem_v2, ctypes.byref(size), device)
    major, minor = [ask(cuda.cuDeviceGetAttribute, ctypes.byref(number), code, device) for code in (75, 76)]
    gpus.append({"name": name.value.decode(), "capability": f"{major}{minor}", "gib": size.value / 2**30})
print(json.dumps(gpus))
"""

# What makes each framework's job run on the CPU. The jobs themselves read JOB_DEVICE.
ON_CPU = {
    "JOB_DEVICE": "cpu",
    "JAX_PLATFORMS": "cpu",
    "NUMBA_ENABLE_CUDASIM": "1",
    "TRITON_INTERPRET": "1",
}
# A guess at the most that one PyTorch process takes under a sanitizer.
GIB_PER_CASE = 4


@dataclass
class Gpu:
    name: str
    # Such as "90", for sm_90.
    capability: str
    gib: float


@dataclass
class Machine:
    cutriage: str
    # Empty in a rehearsal on the CPU.
    gpus: list[Gpu]
    environment: dict[str, str]
    programs: Programs

    def workers(self):
        most = min(len(os.sched_getaffinity(0)) // 2, 8)
        if self.gpus:
            most = min(most, int(self.gpus[0].gib // GIB_PER_CASE))
        return max(most, 2)

    def describe(self):
        if not self.gpus:
            return "A REHEARSAL ON THE CPU, which shows nothing about a GPU"
        first = self.gpus[0]
        if first.name == "Simulated GPU":
            return "A REHEARSAL ON THE SIMULATED DEVICE, which shows nothing about a GPU"
        return f"{len(self.gpus)} x {first.name} (sm_{first.capability}, {first.gib:.0f} GiB)"

    def lacks(self, case):
        """Why this case cannot run here, or None."""
        packages = case.packages + case.cuda_packages if self.gpus else case.packages
        for package in packages:
            if importlib.util.find_spec(package) is None:
                return f"{sys.executable} has no package {package}"
        for command in case.commands:
            if not shutil.which(command, path=self.environment["PATH"]):
                return f"{command} is not on PATH"
        if self.gpus and len(self.gpus) < case.gpus:
            return f"it needs {case.gpus} GPUs"
        return None

    def environment_for(self, case):
        """A case sees only the GPUs that it asked for, since a Trainer would use all that it sees."""
        if not self.gpus:
            return dict(self.environment)
        visible = self.environment.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(len(self.gpus))))
        return {**self.environment, "CUDA_VISIBLE_DEVICES": ",".join(visible.split(",")[: case.gpus])}


def list_gpus():
    try:
        done = subprocess.run(
            [sys.executable, "-c", LIST_GPUS], capture_output=True, text=True, timeout=60, check=False
        )
    except subprocess.TimeoutExpired as error:
        raise CannotStart("the driver gave no answer in 60 s. See whether nvidia-smi does") from error
    gpus = json.loads(done.stdout) if done.returncode == 0 else []
    if not gpus:
        reason = done.stderr.strip().splitlines()[-1:] or ["the driver lists none"]
        raise CannotStart(f"there is no GPU here ({reason[0]}). --cpu rehearses the suite without one")
    return [Gpu(**gpu) for gpu in gpus]


def find_cutriage(named):
    candidates = [named] if named else ["cutriage", str(ROOT / "target/release/cutriage")]
    for candidate in candidates:
        found = shutil.which(candidate)
        if found:
            return os.path.abspath(found)
    raise CannotStart(f"cannot run {' or '.join(candidates)}. Name a built cutriage with --cutriage")


def shared_environment(scratch):
    environment = dict(os.environ)
    for line in (ROOT / "tests/support/offline.env").read_text().splitlines():
        if not line.startswith("#"):
            name, value = line.split("=", 1)
            environment[name] = value
    # torchrun and accelerate must be this Python's own, and a toolkit is often not on PATH.
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}:{toolkit}/bin"
    environment.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo", NO_COLOR="1", OMP_NUM_THREADS="1")
    # Otherwise JAX takes most of a GPU that other cases are using.
    environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    # Kernels are compiled afresh, as on a user's first run, and nothing is left behind.
    for name in ("TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR", "CUPY_CACHE_DIR"):
        environment[name] = str(scratch / name.lower())
    return environment


def find_machine(cutriage, programs_folder, scratch, on_cpu):
    cutriage = find_cutriage(cutriage)
    environment = shared_environment(scratch)
    if on_cpu:
        environment.update(ON_CPU)
        return Machine(cutriage, [], environment, Programs(programs_folder, environment, capability=None))
    gpus = list_gpus()
    return Machine(cutriage, gpus, environment, Programs(programs_folder, environment, gpus[0].capability))
