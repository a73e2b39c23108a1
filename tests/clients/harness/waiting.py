"""Deadlines. They only bound a failure, so they are generous."""

import time

DEADLINE = 90


def eventually(probe, what, timeout=DEADLINE):
    """Polls `probe` until it returns something true, and returns that."""
    give_up = time.monotonic() + timeout
    while not (result := probe()):
        if time.monotonic() > give_up:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.05)
    return result
