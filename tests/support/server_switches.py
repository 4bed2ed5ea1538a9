"""Checks the switches in profiles/switches.toml against the vLLM or SGLang that this Python imports.

Usage: server_switches.py RELEASE, where RELEASE is spelled as in `checked_on`. With no argument, it lists those.
"""

import argparse
import fnmatch
import importlib
import os
import sys
from pathlib import Path
from unittest import mock

import tomllib

ROOT = Path(__file__).resolve().parents[2]
SWITCHES = tomllib.loads((ROOT / "profiles/switches.toml").read_text())["switch"]


class Vllm:
    base = ("serve", "model", "--kv-cache-dtype", "fp8")

    def __init__(self):
        from vllm import platforms
        from vllm.platforms.cpu import CpuPlatform

        # With no GPU it cannot work out its defaults. `vllm bench` does the same.
        platforms.current_platform = CpuPlatform()
        from vllm.entrypoints.cli import serve

        self.parser = serve.FlexibleArgumentParser()
        self.options = serve.cmd_init()[0].subparser_init(self.parser.add_subparsers())._option_string_actions

    def check_values(self, parsed):
        """The parser takes any word for an attention backend."""
        from vllm.config import AttentionConfig

        AttentionConfig(backend=parsed.attention_backend)

    def variable(self, name):
        return importlib.import_module("vllm.envs").environment_variables[name]()


class Sglang:
    base = ("--model-path", "model")

    def __init__(self):
        from sglang.srt.server_args import ServerArgs

        self.parser = argparse.ArgumentParser()
        ServerArgs.add_cli_args(self.parser)
        self.options = self.parser._option_string_actions

    def check_values(self, parsed):
        """Its parser lists every choice."""

    def variable(self, name):
        return getattr(importlib.import_module("sglang.srt.environ").envs, name).get()


def check_arguments(server, arguments):
    """The parser takes them, they change what it gives, and the hook's survey says so too."""
    from cutriage_switches import options, survey

    before = server.parser.parse_args([*server.base])
    after = server.parser.parse_args([*server.base, *arguments])
    server.check_values(after)
    assert repr(after) != repr(before), "it changes nothing"
    written = " ".join(arguments).replace("=", " ")
    holder = argparse.Namespace(_option_string_actions=server.options)
    for parsed, expected in [(before, {"takes", "changed-by"}), (after, {"takes"})]:
        survey._noted.clear()
        options._note_flags(holder, parsed, [written])
        assert survey._noted == {"parser", *(f"{verb} {written}" for verb in expected)}, survey._noted


def check(server, does):
    if "args" in does:
        check_arguments(server, does["args"])
    for pattern in does.get("remove", []):
        # A field's flag is known to the parser only without the field.
        assert pattern == "VALUE" or fnmatch.filter(server.options, pattern.split(".")[0]), f"no flag is {pattern}"
    for name, value in does.get("env", {}).items():
        default = server.variable(name)
        with mock.patch.dict(os.environ, {name: value}):
            assert server.variable(name) != default, f"{name} changes nothing"


def main(release):
    sys.path.append(str(ROOT / "src/python"))
    package = release.partition("==")[0]
    server = {"vllm": Vllm, "sglang": Sglang}[package]()
    listed = [switch for switch in SWITCHES if release in switch.get("checked_on", [])]
    failures = 0
    for switch in listed:
        try:
            check(server, switch["does"])
        # The parser exits when it refuses a flag.
        except (AssertionError, LookupError, AttributeError, ValueError, SystemExit) as error:
            failures += 1
            print(f"FAILED {switch['name']}: {error!r}")
    if not failures:
        server.parser.parse_args([*server.base, *(word for each in listed for word in each["does"].get("args", []))])
    version = importlib.import_module(package).__version__
    print(f"{package} {version} accepts {len(listed) - failures} of {len(listed)} switches")
    return failures > 0


if __name__ == "__main__":
    if len(sys.argv) == 1:
        print(*sorted({release for switch in SWITCHES for release in switch.get("checked_on", [])}))
    else:
        sys.exit(main(sys.argv[1]))
