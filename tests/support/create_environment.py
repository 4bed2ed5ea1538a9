"""Does what `conda create` does, with py-rattler, on a machine that has no conda.

Usage: create_environment.py PREFIX PACKAGE...
"""

import asyncio
import os
import sys

import rattler


async def create(prefix, packages):
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, execute_link_scripts=True, show_progress=False)


asyncio.run(create(sys.argv[1], sys.argv[2:]))
# The library's threads outlive the work, and can crash Python while it shuts down.
os._exit(0)
