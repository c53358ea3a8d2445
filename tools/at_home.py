"""What a household's answers are worth, and how often a strange picture gets no label. Writes to docs/results.md.

    python -m tools.at_home DATA

DATA holds trashnet and sign-digits. A real device joins a project that was pretrained on the set's public photos.
"""

import functools
import random
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import click
from PIL.Image import Image

from aggregator.initialise import initialise
from aggregator.listening import free_port
from aggregator.photo_sets import gather_photos
from aggregator.rounds.enrolment import new_invite
from aggregator.server import Server
from aggregator.settings import Settings
from aggregator.simulation.cache import EmbeddingCache
from edge_sdk.capture.folders import find_photos, read_photos
from edge_sdk.household.actions import Household
from edge_sdk.household.questions import DAY_SECONDS
from edge_sdk.inference.encoder import Encoder
from edge_sdk.inference.releases import Releases
from edge_sdk.inference.shelf import Shelf
from edge_sdk.joining import join
from edge_sdk.parts import Parts
from edge_sdk.settings import DeviceSettings
from edge_sdk.store.folder import DeviceFolder
from edge_sdk.terminal import progress, say
from tools.experiments.output import percent, write_table
from tools.experiments.runs import KEPT

SETS = ("trashnet", "sign-digits")
ANSWERS, PER_DAY, FRAMES_A_DAY, SEEDS = (5, 20, 50), 5, 80, 3
FRAMES = FRAMES_A_DAY * ANSWERS[-1] // PER_DAY

Labelled = tuple[Image, str]
Load = Callable[[bytes], Encoder]


class Seen(NamedTuple):
    frames: list[Labelled]
    test: list[Labelled]
    strange: list[Labelled]


class Clock:
    now = 1.8e9

    def __call__(self) -> float:
        return self.now


def read(folder: Path, most: int) -> list[Labelled]:
    found = find_photos(folder, say)
    drawn = random.Random(0).sample(found, min(most, len(found)))
    return [(picture, photo.label or "") for photo, picture in read_photos(drawn, say)]


def join_project(public: Path, scratch: Path, load: Load) -> Path:
    settings = Settings(public=str(public.absolute()), ladder="none", port=free_port())
    photos, home = gather_photos(settings, None, scratch), scratch / "home"
    with closing(initialise(scratch / "project", settings, photos, KEPT / "cache", load)) as project:
        with closing(Server(project)):
            join(DeviceFolder.at(home), new_invite(project, 1), DeviceSettings(questions_per_day=PER_DAY))
            with closing(Parts(home)) as parts:
                parts.releases.install(parts.server.release())
        return home


@contextmanager
def fresh_copy(home: Path, load: Load, clock: Clock) -> Iterator[Household]:
    with tempfile.TemporaryDirectory() as scratch, closing(Parts(shutil.copytree(home, f"{scratch}/home"))) as parts:
        parts.shelf = Shelf(parts.folder.models, parts.server.download, load=load)  # so each photo is embedded once
        parts.releases = Releases(parts.folder.release_file, parts.membership, parts.shelf, parts.releases.keys)
        parts.releases.load()
        yield Household(parts, clock)


def accuracy(household: Household, photos: Sequence[Labelled]) -> float:
    return mean(household.guess(picture).label == label for picture, label in photos)


def unlabelled(household: Household, photos: Sequence[Labelled]) -> float:
    return mean(household.guess(picture).label is None for picture, _ in photos)


def live_a_day(household: Household, clock: Clock, frames: Sequence[Labelled], truth: dict[str, str]) -> None:
    for picture, label in frames:
        clock.now += (DAY_SECONDS + 1) / len(frames)
        truth[household.observe(picture).id] = label
    for question in household.questions():
        household.answer(question.id, truth[question.id])


def after_answers(home: Path, load: Load, photos: Seen, chosen: bool) -> list[float]:
    """The accuracy after each number of answers, and last the share of strange photos that get no label."""
    frames, test, strange = photos
    clock, scores, truth = Clock(), [], dict[str, str]()
    with fresh_copy(home, load, clock) as household:
        for day, start in enumerate(range(0, FRAMES, FRAMES_A_DAY), 1):
            if chosen:
                live_a_day(household, clock, frames[start : start + FRAMES_A_DAY], truth)
            else:
                for picture, label in frames[start : start + PER_DAY]:  # they come in random order
                    household.teach(picture, label)
            if (answers := household.status().examples) != day * PER_DAY:
                say(f"{answers} answers after day {day}.")
            if day * PER_DAY in ANSWERS:
                scores.append(accuracy(household, test))
        return [*scores, unlabelled(household, strange)]


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(data: Path) -> None:
    rows = []
    for name, other in zip(SETS, reversed(SETS), strict=True):
        with tempfile.TemporaryDirectory() as scratch, closing(EmbeddingCache(KEPT / "cache")) as cache:
            load = functools.cache(cache.load)
            home = join_project(data / name / "public", Path(scratch), load)
            seen = Seen(*(read(data / part, FRAMES) for part in (f"{name}/train", f"{name}/test", f"{other}/public")))
            with fresh_copy(home, load, Clock()) as household:
                released = *[accuracy(household, seen.test)] * len(ANSWERS), unlabelled(household, seen.strange)
            rows.append([name, "either", "no", *map(percent, released)])
            for chosen in (False, True):
                orders = (random.Random(seed).sample(seen.frames, FRAMES) for seed in progress(range(SEEDS), name))
                runs = [after_answers(home, load, seen._replace(frames=order), chosen) for order in orders]
                means = (percent(mean(scores)) for scores in zip(*runs, strict=True))
                rows.append([name, "chosen" if chosen else "random", "yes", *means])
    answers = (f"{count} answers" for count in ANSWERS)
    write_table("answers", ["Photos", "Questions", "Personal head", *answers, "Strange photos with no label"], rows)


if __name__ == "__main__":
    main()
