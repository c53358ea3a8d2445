"""A child process that does what a server's file asks, and is ended when that takes too much time or memory.

Memory is watched rather than capped. Under a cap, onnxruntime would skip a constant that it cannot fold and pass its
trial, and then fold it in the host program.
"""

import os
import re
import resource
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from edge_sdk.errors import KeyholeError
from edge_sdk.inference.allowance import Allowance

POLL_SECONDS = 0.02
PATIENCE = 20  # seconds on the clock for each of processor time: this only catches a child that hangs idle
LEAST_SHARE, HEAD_START_SECONDS = 0.1, 1.0  # of a core, that a child which yields must get after so long
NO_MALLOC_CACHE = "glibc.malloc.tcache_count=0"  # `stale_memory` could not fill cached blocks


class ChildError(KeyholeError):
    """The child is gone. The text is the reason, without its subject."""


class ExcessError(ChildError):
    """It passed its allowance, as it would again."""


class StarvedError(ChildError):
    """It yielded to a host program that leaves no core idle."""


class Confined:
    """Runs a module that calls `serve`. `checkpoint` is called while it works, and can raise to break off.

    One that `yields` gets only the time that the host program leaves idle. Only Linux offers that.
    """

    def __init__(self, module: str, checkpoint: Callable[[], object], yields: bool = False) -> None:
        if getattr(sys, "frozen", False):  # the executable would be a second copy of the host program
            raise ChildError("could not be started, because a frozen program has no Python to run it")
        self._checkpoint, self._started = checkpoint, time.monotonic()
        self._yields = False
        self._connection, theirs = Pipe()
        # Ctrl-C is for the host, which then closes this. The child inherits the mask.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        with theirs:
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-m", module, str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    cwd="/",  # else files in the host program's folder could stand in for modules
                    env=_environment(),
                    start_new_session=not yields,  # Linux gives each session an equal share, whatever its priority
                )
            except OSError as error:
                raise ChildError(f"could not be started ({error.strerror})") from None
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if yields and sys.platform == "linux":
            with suppress(OSError):
                os.sched_setscheduler(self._process.pid, os.SCHED_IDLE, os.sched_param(0))
                self._yields = True

    @property
    def memory(self) -> int:
        """The bytes that it holds now, apart from shared libraries. Only Linux says."""
        try:
            status = Path(f"/proc/{self._process.pid}/status").read_bytes()
        except OSError:
            return 0
        return 1024 * sum(map(int, re.findall(rb"(?:RssAnon|VmSwap):\s*(\d+)", status)))

    def ask(self, request: object, allowance: Allowance) -> Any:
        """Return the child's reply. If this raises, the child has ended."""
        replies: list[Any] = []
        answered, give_up = threading.Event(), time.monotonic() + PATIENCE * allowance.seconds

        def exchange() -> None:  # in a thread, because even sending blocks while the child does not read
            with suppress(OSError, EOFError):
                self._connection.send((request, allowance.seconds))
                replies.append(self._connection.recv())
                answered.set()

        exchanging = threading.Thread(target=exchange, name="keyhole-child", daemon=True)
        exchanging.start()
        try:
            while True:
                self._checkpoint()
                answered.wait(POLL_SECONDS)
                self._check(allowance, give_up)
                if replies:
                    return replies[0]
        except BaseException:
            self._process.kill()
            exchanging.join()
            self.close()
            raise

    def close(self) -> None:
        self._connection.close()
        self._process.kill()
        self._process.wait()

    def _check(self, allowance: Allowance, give_up: float) -> None:
        if (status := self._process.poll()) == -signal.SIGPROF:
            raise ExcessError(f"needs more than this device's limit of {allowance.seconds:.3g} s of processor time")
        if status is not None:
            raise ChildError(f"ended with status {status}")
        if self.memory > allowance.memory:
            raise ExcessError(f"needs more than this device's limit of {allowance.memory >> 20:,} MiB of memory")
        if time.monotonic() > give_up:
            raise ChildError(f"gave no answer in {PATIENCE * allowance.seconds:.3g} s")
        if self._yields and self._seconds_used() < LEAST_SHARE * (
            time.monotonic() - self._started - HEAD_START_SECONDS
        ):
            raise StarvedError("got no idle time")

    def _seconds_used(self) -> float:
        after_name = Path(f"/proc/{self._process.pid}/stat").read_bytes().rpartition(b")")[2].split()
        return (int(after_name[11]) + int(after_name[12])) / os.sysconf("SC_CLK_TCK")  # utime and stime


def _environment() -> dict[str, str]:
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "GLIBC_TUNABLES": ":".join(filter(None, [os.environ.get("GLIBC_TUNABLES"), NO_MALLOC_CACHE])),
    }


def serve(reply_to: Callable[[Any], object], cores: Callable[[], int] = lambda: 1) -> None:
    """The child's side. It ends when its parent closes the connection, or dies."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if the machine runs out first, spare the host program
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Unhandled, the signal ends the process even inside native code. The host may have ignored or blocked it.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    with suppress(EOFError, OSError), Connection(int(sys.argv[1])) as connection:
        while True:
            request, seconds = connection.recv()
            signal.setitimer(signal.ITIMER_PROF, seconds * cores())
            reply = reply_to(request)
            signal.setitimer(signal.ITIMER_PROF, 0)
            connection.send(reply)
