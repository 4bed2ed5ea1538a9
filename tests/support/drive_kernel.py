"""Runs cells in the `cutriage` Jupyter kernel, and prints a JSON object of what each one showed.

Standard input is a JSON list of [NAME, SOURCE]. The source RESTART restarts the kernel. A cell that prints
`press stop` is interrupted, as by the Stop button.
"""

import json
import sys

from jupyter_client.manager import KernelManager

PATIENCE = 120


def run(manager, client, source):
    shown = []

    def collect(message):
        content = message["content"]
        shown.append(content.get("text") or content.get("ename") or "")
        if "press stop" in shown[-1]:
            manager.interrupt_kernel()

    client.execute_interactive(source, output_hook=collect, timeout=PATIENCE, stop_on_error=False)
    return "".join(shown)


def main():
    steps = json.load(sys.stdin)
    manager = KernelManager(kernel_name="cutriage", ip="127.0.0.1")
    manager.start_kernel(stdout=sys.stderr)
    client = manager.client()
    client.start_channels()
    outputs = {}
    try:
        client.wait_for_ready(PATIENCE)
        for name, source in steps:
            if source == "RESTART":
                manager.restart_kernel()
                client.wait_for_ready(PATIENCE)
            else:
                outputs[name] = run(manager, client, source)
    finally:
        client.stop_channels()
        manager.shutdown_kernel()
    json.dump(outputs, sys.stdout)


main()
