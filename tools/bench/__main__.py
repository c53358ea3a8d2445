"""Measure Keyhole beside its peers, and write build/bench.json and build/bench.png.

With NAMES, run only those comparisons and print their results. Either way each leaves build/bench/NAME.json.
"""

import importlib
import json
import os
import platform
import time
from pathlib import Path
from typing import Any

import click

from edge_sdk.terminal import say
from tools.bench import COMPARISONS, TARGETS
from tools.endurance.processes import in_new_process

FORMAT = 1
BUILD = Path("build").absolute()


def run(name: str) -> dict[str, Any]:
    (work := BUILD / "bench").mkdir(parents=True, exist_ok=True)
    started = time.monotonic()
    # One comparison's imports and thread pools must not weigh on the next.
    result: dict[str, Any] = in_new_process(importlib.import_module(f"tools.bench.{name}").measure, work)
    result["details"]["benchmark_seconds"] = round(time.monotonic() - started)
    (work / f"{name}.json").write_text(json.dumps(result, indent=2) + "\n")
    return result


def machine() -> dict[str, Any]:
    about = Path("/proc/cpuinfo")
    lines = about.read_text().splitlines() if about.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.lower().startswith("model name"))
    return {
        "processor": next(names, platform.machine()),
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }


def write_report(results: dict[str, dict[str, Any]], ratios: dict[str, float]) -> None:
    from tools.bench.plot import draw  # matplotlib would load in every measured process too

    details = {name: result["details"] for name, result in results.items()}
    report = {"format": FORMAT, **ratios, "details": details, "machine": machine()}
    (BUILD / "bench.json").write_text(json.dumps(report, indent=2) + "\n")
    draw(ratios).savefig(BUILD / "bench.png", dpi=90)
    say(f"Wrote {BUILD / 'bench.json'} and bench.png.")


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(COMPARISONS))
def main(names: tuple[str, ...]) -> None:
    results, chosen = {}, names or COMPARISONS
    for number, name in enumerate(chosen, 1):
        say(f"Comparison {number} of {len(chosen)}: {name}")
        results[name] = run(name)
    measured = {key: ratio for result in results.values() for key, ratio in result["ratios"].items()}
    ratios = {key: round(measured[key], 3) for key in TARGETS if key in measured}
    if names:
        click.echo(json.dumps({name: result["details"] for name, result in results.items()}, indent=2))
    else:
        write_report(results, ratios)
    for key, ratio in ratios.items():
        target = TARGETS[key]
        click.echo(f"{key:<22} {ratio:>7.2f}   target {target.reach:g}{'' if ratio >= target.reach else ', missed'}")


if __name__ == "__main__":
    main()
