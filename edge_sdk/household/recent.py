"""The frames behind the latest guesses, kept in memory so that a reaction can still label them."""

import threading
from collections import OrderedDict

from PIL.Image import Image

from edge_sdk.errors import InputError
from edge_sdk.inference.guesses import Guess

MAX_BYTES = 64 << 20
MAX_GUESSES = 2000


class RecentGuesses:
    def __init__(self) -> None:
        self._entries: OrderedDict[str, tuple[Guess, Image]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def remember(self, guess: Guess, picture: Image) -> None:
        with self._lock:
            self._entries[guess.id] = guess, picture
            self._bytes += _size(picture)
            while self._bytes > MAX_BYTES or len(self._entries) > MAX_GUESSES:
                self._bytes -= _size(self._entries.popitem(last=False)[1][1])

    @property
    def latest(self) -> tuple[Guess, Image] | None:
        with self._lock:
            return next(reversed(self._entries.values()), None)

    def forget(self) -> None:
        with self._lock:
            self._entries.clear()
            self._bytes = 0

    def recall(self, guess_id: str) -> tuple[Guess, Image]:
        with self._lock:
            if guess_id not in self._entries:
                raise InputError(
                    f"The guess {guess_id!r} is unknown, or older than the last {len(self._entries)} frames. "
                    "For a later reaction, keep the frame and call add_example."
                )
            return self._entries[guess_id]


def _size(picture: Image) -> int:
    return 4 * picture.width * picture.height  # Pillow pads RGB to four bytes
