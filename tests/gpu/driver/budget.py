"""How the suite's time is shared out. Every moment here is a value of time.monotonic()."""

import time

# After a signal, cutriage has written a report well within this time, whether or not its job has stopped.
GRACE_SECONDS = 10


class Budget:
    def __init__(self, seconds):
        self.started = time.monotonic()
        self.interrupted = False
        # The cases that run alone may not use up the time of all the others.
        self.alone_ends = self.started + 0.3 * seconds
        self.cases_end = self.started + 0.9 * seconds
        self.grace_ends = self.started + 0.925 * seconds
        self.packing_ends = self.started + 0.97 * seconds

    def elapsed(self):
        return time.monotonic() - self.started

    def is_spent(self):
        return time.monotonic() >= self.cases_end

    def interrupt(self):
        """Ends the cases now, and still leaves time to save what they wrote."""
        self.interrupted = True
        self.cases_end = min(self.cases_end, time.monotonic())
        self.grace_ends = min(self.grace_ends, time.monotonic() + GRACE_SECONDS)

    def end_of_grace(self):
        """How long a process that is asked to stop now may take."""
        return min(time.monotonic() + GRACE_SECONDS, self.grace_ends)
