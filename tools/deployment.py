"""Run one campaign as separate processes, with the commands that users type, and score a device with no examples.

    python -m tools.deployment DATA [--backbone cnn] [--size N] [--device-bin DIR] [--kills N]

DATA holds public/, train/ and test/. Three devices share train/; public/ serves as the validation photos.
"""

import json
import random
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from aggregator.listening import free_port
from edge_sdk.terminal import meter, progress
from tools.processes import BIN, KEYHOLE, Service, output, running, share_out, status

TEACHERS, ROUNDS = 3, 20
PATIENCE_SECONDS = 600

SCORE = """
import sys, pathlib
from edge_sdk import Device, load_image
photos = sorted(pathlib.Path(sys.argv[2]).glob("*/*"))
with Device.open(sys.argv[1]) as device:
    print(sum(device.observe(load_image(path)).label == path.parent.name for path in photos) / len(photos))
"""


def wait_for(program: Path, folder: Path, field: str, least: int) -> None:
    give_up = time.monotonic() + PATIENCE_SECONDS
    with meter(field, total=least, delay=10) as bar:
        while (reached := status(program, folder)[field] or 0) < least:
            if time.monotonic() > give_up:
                raise click.ClickException(f"{folder} reached {field} {reached}, not {least}.")
            bar.update(reached - bar.n)
            time.sleep(2)


def kill_at_random(services: Sequence[Service], project: Path, kills: int) -> None:
    """Spread over the campaign. Every third strikes the server, which is the first of the services."""
    chance = random.Random(0)
    for number in progress(range(kills), "SIGKILLs", unit="kill"):
        wait_for(KEYHOLE, project, "round", number * (ROUNDS - 1) // kills)
        time.sleep(chance.uniform(0, 3))
        (victim := services[0] if number % 3 == 0 else chance.choice(services[1:])).kill()
        victim.start()


def deploy(
    data: Path, backbone: str, size: int, round_seconds: int, device_bin: Path, kills: int = 0
) -> dict[str, Any]:
    server, device, started = KEYHOLE, device_bin / "keyhole-device", time.monotonic()
    labels = ",".join(sorted(folder.name for folder in (data / "train").iterdir()))
    with tempfile.TemporaryDirectory() as name, ExitStack() as processes:
        scratch = Path(name)
        project, homes = scratch / "project", [scratch / f"home-{number}" for number in range(TEACHERS + 1)]
        output(
            *(server, "init", project, "--labels", labels, "--validation", data / "public", "--backbone", backbone),
            *("--size", size, "--port", free_port(), "--min-devices", TEACHERS, "--round-seconds", round_seconds),
        )
        services = [processes.enter_context(running(server, "serve", project))]
        code = output(server, "invite", project, "--uses", len(homes))
        for home in homes:
            output(device, "join", home, code, "--yes")
        for home, share in zip(homes, share_out(sorted(data.glob("train/*/*")), scratch, TEACHERS), strict=False):
            output(device, "add", home, share)
        services += [processes.enter_context(running(device, "run", home)) for home in homes]
        kill_at_random(services, project, kills)
        wait_for(server, project, "round", ROUNDS)
        wait_for(device, homes[-1], "release", status(server, project)["release"])
        return {
            "accuracy": float(output(device_bin / "python", "-I", "-c", SCORE, homes[-1], data / "test")),
            "epsilon": max(status(device, home)["epsilon_spent"] for home in homes),
            "examples": [status(device, home)["examples"] for home in homes],
            "seconds": round(time.monotonic() - started),
        }


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--backbone", default="facebook/dinov2-small")
@click.option("--size", default=112)
@click.option("--round-seconds", default=6)
@click.option("--device-bin", type=click.Path(exists=True, path_type=Path), default=BIN)
@click.option("--kills", default=0, help="SIGKILLs of the server and the devices, each of which is started again.")
def main(data: Path, backbone: str, size: int, round_seconds: int, device_bin: Path, kills: int) -> None:
    click.echo(json.dumps(deploy(data, backbone, size, round_seconds, device_bin, kills)))


if __name__ == "__main__":
    main()
