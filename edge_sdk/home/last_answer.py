"""The Undo button, which must take back the answer that it stands beside and no other.

The household undoes its latest step, and that may be another phone's or the host program's.
"""

import secrets
import threading

from edge_sdk.household.actions import Household, Step


class LastAnswer:
    def __init__(self, household: Household) -> None:
        self._household, self._lock = household, threading.Lock()
        self._name, self._steps = "", 0
        self._step: Step | None = None

    def note(self, steps: int) -> str:
        """Return the name by which to undo it."""
        with self._lock:
            self._name, self._steps, self._step = secrets.token_hex(8), steps, self._household.last_step
            return self._name

    def undo(self, name: str) -> bool:
        with self._lock:
            if name != self._name or self._step is not self._household.last_step:
                return False
            steps, self._steps = self._steps, 0
            return sum(self._household.undo() for _ in range(steps)) > 0
