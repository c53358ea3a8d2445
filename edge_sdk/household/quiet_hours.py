"""The hours in which a device puts no question."""

import re
import time
from typing import NamedTuple

from edge_sdk.errors import InputError

TIME = r"(\d{1,2})(?:[:.h]?([0-5]\d))?\s*(?:([ap])\.?m\.?)?"
SPAN = re.compile(rf"\s*{TIME}\s*(?:[-\u2010-\u2015\u2212]|to)\s*{TIME}\s*", re.IGNORECASE | re.ASCII)
DAY_MINUTES = 24 * 60


class QuietHours(NamedTuple):
    """In minutes after local midnight."""

    start: int
    end: int

    @classmethod
    def parse(cls, text: str) -> "QuietHours":
        if text.strip().lower() in ("none", "off", ""):
            return cls(0, 0)
        if match := SPAN.fullmatch(" ".join(text.split())):
            start, end = _minutes(*match.groups()[:3]), _minutes(*match.groups()[3:])
            if start is not None and end is not None and start != end and bool(match[3]) == bool(match[6]):
                return cls(start, end)
        raise InputError(f'quiet_hours cannot be {text!r:.40}: it must be none, or two times such as "22:00-07:00".')

    def cover(self, now: float) -> bool:
        local = time.localtime(now)
        return (60 * local.tm_hour + local.tm_min - self.start) % DAY_MINUTES < (self.end - self.start) % DAY_MINUTES


def _minutes(hour: str, minute: str | None, half: str | None) -> int | None:
    if half:
        return 60 * (int(hour) % 12 + 12 * (half.lower() == "p")) + int(minute or 0) if 1 <= int(hour) <= 12 else None
    minutes = 60 * int(hour) + int(minute or 0)
    return minutes % DAY_MINUTES if minutes <= DAY_MINUTES else None
