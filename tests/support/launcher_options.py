"""Prints `LAUNCHER<tab>OPTION<tab>VALUES` for every option of each installed launcher, as the launcher itself has it.

Usage: launcher_options.py TOOLS. No launcher is given a program, so none starts a job.
"""

import argparse
import ctypes
import os
import re
import string
import struct
import subprocess
import sys
import tempfile

TOOLS = sys.argv[1]


def output_of(*command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60, check=False)
    return done.stdout + done.stderr


def from_argparse(parser):
    for action in parser._actions:
        for option in action.option_strings:
            yield option, action.nargs if isinstance(action.nargs, int) else 1


def torchrun():
    from torch.distributed.run import get_args_parser

    return from_argparse(get_args_parser())


def accelerate():
    from accelerate.commands.launch import launch_command_parser

    return from_argparse(launch_command_parser())


def deepspeed():
    from unittest import mock

    from deepspeed.launcher.runner import parse_args

    with mock.patch.object(argparse.ArgumentParser, "parse_args", lambda parser, args: parser):
        return from_argparse(parse_args())


def uv():
    entry = r"^ +(?:(-\w), )?(--[\w-]+)( <)?"
    for short, long, value in re.findall(entry, output_of(f"{TOOLS}/torch/bin/uv", "run", "--help"), re.MULTILINE):
        for option in filter(None, [short, long]):
            yield option, int(bool(value))


def slurm(program):
    """The help leaves some options out, but getopt lists them all when it is given an ambiguous one."""
    said = output_of(program, "--help")
    options = set(
        re.findall(r"^ +(-\w),", said, re.MULTILINE) + re.findall(r"^ +(?:-\w, )?(--[\w-]+)", said, re.MULTILINE)
    )
    for letter in string.ascii_lowercase:
        possibilities = output_of(program, f"--{letter}", "--version").partition("possibilities:")[2]
        options.update(re.findall(r"'(--[\w-]+)'", possibilities.partition("\n")[0]))
    for option in sorted(options):
        # getopt complains of the last word only if the option did not take it as its value.
        is_switch = "unrecognized option '--no-such'" in output_of(program, option, "--no-such", "--version")
        if option not in ("-h", "--help", "--usage", "-V", "--version"):
            yield option, int(not is_switch)


def mpich():
    """The help shows the values of only some options. Any other is a switch if a following -info still counts."""
    mpiexec = f"{TOOLS}/mpich/bin/mpiexec"
    for names, values in re.findall(r"^ {4}(-\S+)((?: \{.*?\})*)", output_of(mpiexec, "-help"), re.MULTILINE):
        for option in names.split("/"):
            if values:
                yield option, values.count("{")
            elif option != "-info":
                yield option, int("HYDRA build details" not in output_of(mpiexec, option, "-info"))


def open_mpi():
    """Its help lists no options, so the getopt table of mpirun is read from the library that holds it."""
    ctypes.CDLL(f"{TOOLS}/openmpi/lib/libprrte.so")
    with open("/proc/self/maps") as maps:
        lines = [line.split() for line in maps if "libprrte" in line]
    readable = [range(*(int(end, 16) for end in line[0].split("-"))) for line in lines if line[1].startswith("r")]
    entry = struct.Struct("PLPL")
    table = {}
    for span in readable:
        for address in span[: -entry.size : 8]:
            name, argument, flag, letter = entry.unpack(ctypes.string_at(address, entry.size))
            if argument < 3 and flag == 0 and letter < 128 and any(name in other for other in readable):
                table[address] = (ctypes.string_at(name).decode("latin-1"), argument)
    # Several of Open MPI's programs have a table there. Only mpirun's has --omca.
    address = next(address for address, (name, _) in table.items() if name == "omca")
    while address - entry.size in table:
        address -= entry.size
    while address in table:
        name, argument = table[address]
        # getopt does not know that these take a second word.
        is_pair = name.endswith(("mca", "pend-env")) and name != "amca"
        yield f"--{name}", 2 if is_pair else int(argument == 1)
        address += entry.size


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        with open("slurm.conf", "w") as configuration:
            configuration.write("ClusterName=none\nSlurmctldHost=localhost\nMessageTimeout=1\n")
        os.environ.update(SLURM_CONF=f"{folder}/slurm.conf", DS_ACCELERATOR="cpu")
        for launcher, options in [
            ("srun", slurm("srun")),
            ("salloc", slurm("salloc")),
            ("mpiexec", mpich()),
            ("mpirun", open_mpi()),
            ("uv run", uv()),
            ("torchrun", torchrun()),
            ("accelerate launch", accelerate()),
            ("deepspeed", deepspeed()),
        ]:
            for option, values in options:
                print(launcher, option, values, sep="\t")


main()
