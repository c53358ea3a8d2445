"""What several commands take."""

import re
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edge_sdk.errors import InputError

if TYPE_CHECKING:
    from aggregator.project import Project

PATH = click.Path(path_type=Path)
UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400, "year": 365 * 86400}

project_folder = click.argument("folder", metavar="PROJECT", type=PATH)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def opened(folder: Path) -> "closing[Project]":
    from aggregator.project import Project

    return closing(Project(folder))


def parse_span(text: str) -> float | None:
    """Seconds, from a time such as 12h or "3 days". None is "never"."""
    if (text := text.strip().lower()) == "never":
        return None
    if found := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)\s*([a-z]+?)s?", text):
        for unit, seconds in UNITS.items():
            if unit.startswith(found[2]) and text[-2:] != "ms" and 0 < float(found[1]) * seconds <= 100 * UNITS["year"]:
                return float(found[1]) * seconds
    raise InputError(f"{text!r:.40} is not a time such as 30m, 12h, 7d or never. The longest is 100y.")


def parse_share(text: str) -> float:
    found = re.fullmatch(r"([0-9]{0,9}\.?[0-9]+)\s*(%?)", text.strip())
    if found and 0 < (share := float(found[1]) / (100 if found[2] else 1)) <= 1:
        return share
    raise InputError(f"{text!r:.40} is not a share such as 0.1 or 10%.")
