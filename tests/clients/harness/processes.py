"""Child processes, whose output is kept in files for assertions and failure reports."""

import os
import random
import socket
import subprocess
import tempfile
from pathlib import Path

from harness.waiting import DEADLINE, eventually

SUITE = Path(__file__).resolve().parents[1]
ROOT = SUITE.parents[1]
PEER = ROOT / "scripts" / "peer"
CACHE = Path(os.environ.get("SHARDGATE_TEST_CACHE") or Path.home() / ".cache/shardgate-tests")

# Below the range that outgoing connections draw from, so none takes a restarting server's port.
_ports = iter(random.sample(range(20000, 32000), 12000))


def free_port():
    return next(port for port in _ports if _can_bind(port))


def _can_bind(port):
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
        return True


class Process:
    def __init__(self, name, command, folder, env=None, stdin=""):
        self.name = name
        self.logs = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=folder))
        (self.logs / "stdin").write_text(stdin)
        with (
            open(self.logs / "stdin") as source,
            open(self.logs / "stdout", "w") as out,
            open(self.logs / "stderr", "w") as err,
        ):
            self._child = subprocess.Popen(
                [str(word) for word in command],
                cwd=self.logs,
                env=env,
                stdin=source,
                stdout=out,
                stderr=err,
            )

    @property
    def pid(self):
        return self._child.pid

    @property
    def stdout(self):
        return (self.logs / "stdout").read_text(errors="replace")

    @property
    def stderr(self):
        return (self.logs / "stderr").read_text(errors="replace")

    @property
    def running(self):
        return self._child.poll() is None

    @property
    def peak_memory_mib(self):
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) >> 10

    def until(self, probe, what):
        """Like `eventually`, but fails as soon as the process is gone."""

        def checked():
            if not self.running:
                raise RuntimeError(f"{self.name} exited before {what}:\n{self.stderr[-4000:]}")
            return probe()

        return eventually(checked, f"{what} ({self.name})")

    def wait(self, timeout=DEADLINE):
        return self._child.wait(timeout)

    def output(self):
        """Waits for a successful exit and returns stdout."""
        if status := self.wait():
            raise RuntimeError(f"{self.name} exited with {status}:\n{self.stdout[-2000:]}")
        return self.stdout

    def signal(self, number):
        self._child.send_signal(number)

    def terminate(self):
        self._child.terminate()
        return self.wait()

    def kill(self):
        self._child.kill()
        self._child.wait()


class Processes:
    """Owns every process started through it, and ends them on exit."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []

    def start(self, name, command, **options):
        self.started.append(Process(name, command, self.folder, **options))
        return self.started[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self.started):
            process.kill()
