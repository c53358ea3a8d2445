"""The log as lines for people, or as one JSON object a line for a collector."""

import json
import logging
from datetime import datetime, timezone

from edge_sdk.terminal import log_to_terminal

STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in STANDARD},
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


def start_logging(style: str) -> None:
    log_to_terminal("aggregator")
    if style == "json":
        for handler in logging.getLogger().handlers:
            handler.setFormatter(JsonLines())
