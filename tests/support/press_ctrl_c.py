#!/usr/bin/env python3
"""Runs a command on a real terminal, and presses Ctrl-C once a file named `press` exists."""

import os
import pty
import select
import sys

pid, terminal = pty.fork()
if pid == 0:
    os.execvp(sys.argv[1], sys.argv[1:])
pressed = False
while True:
    if not pressed and os.path.exists("press"):
        os.write(terminal, b"\x03")
        pressed = True
    if select.select([terminal], [], [], 0.05)[0]:
        try:
            sys.stdout.buffer.write(os.read(terminal, 65536))
        except OSError:
            break
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
