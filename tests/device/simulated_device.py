"""Loads the simulated device into a Python of the `device` environment. A .pth file there imports this."""

import ctypes
import os
import sys

FOLDER = os.path.join(sys.prefix, "simulated")


class GiveValues:
    """An import hook that finds nothing. PyTorch's libraries are loaded by the time that it looks for torch.cuda."""

    has_run = False

    def find_spec(self, name, path=None, target=None):
        if name == "torch.cuda" and not self.has_run:
            self.has_run = True
            ctypes.CDLL(os.path.join(FOLDER, "libvalues.so")).simulated_give_values()


# Loaded first and globally, its functions take the place of those in NVIDIA's runtime, cuBLAS and NCCL too.
ctypes.CDLL(os.path.join(FOLDER, "libcuda.so.1"), ctypes.RTLD_GLOBAL)
sys.meta_path.insert(0, GiveValues())
