"""The head on DINOv2-small at ε = 8, which is how most projects run."""

from collections.abc import Iterator
from statistics import mean

from tools.experiments.output import draw_rounds, panels, percent, write_plot, write_table
from tools.experiments.runs import Run

USUAL = "--keys 8 --ladder none"
VARIATIONS = (
    ("cifar10", USUAL),
    ("cifar10", f"{USUAL} --precision float"),
    ("cifar10", f"{USUAL} --key-maker device --decoder huber"),
    ("cifar10", f"{USUAL} --decoder lasso"),
    ("cifar10", f"{USUAL} --local-steps 4"),
    ("cifar10", f"{USUAL} --pretrain --examples 300"),
    ("cifar10", f"{USUAL} --pretrain --examples 1000"),
    ("cifar10-night", f"{USUAL} --pretrain"),
    ("trashnet", "--keys auto --ladder none --homes 10"),
)


def seeds(photo_set: str, flags: str) -> list[Run]:
    return [Run(photo_set, flags, seed) for seed in range(3)]


def defaults() -> Iterator[list[Run]]:
    yield [run for variation in VARIATIONS for run in seeds(*variation)]
    rows = []
    for photo_set, flags in VARIATIONS:
        reports = [run.report for run in seeds(photo_set, flags)]
        each = [report.accuracy for report in reports]
        scores = percent(reports[0].start_accuracy), percent(mean(each)), ", ".join(map(percent, each))
        rows.append([photo_set, f"`{flags}`", *scores])
    write_table("defaults", ["Photos", "Flags", "Start, %", "Mean, %", "Seeds 0 to 2"], rows)


def ladder() -> Iterator[list[Run]]:
    """Each row gives the stages that its weakest device holds."""
    runs = {
        "No ladder": (seeds("cifar10", f"{USUAL} --decoder huber"), slice(-1, None)),
        "Ladder": (seeds("cifar10", "--keys 8 --ladder auto --decoder huber"), slice(None)),
        "Ladder, half of the homes weak": (
            seeds("cifar10", "--keys 8 --ladder auto --weak 0.5 --decoder huber"),
            slice(1),
        ),
    }
    yield [run for row, _ in runs.values() for run in row]
    (figure, (panel,)), rows = panels(1, 1), []
    all_stages = runs["Ladder"][0][0].report.stages  # timed in one run, so that the rows compare
    for name, (row, held) in runs.items():
        report = row[0].report
        draw_rounds(panel, report, name)
        stages, heads = all_stages[held], len(report.rounds) * report.trained.download_bytes
        milliseconds = sum(stage.milliseconds for stage in stages)
        down, up = heads + sum(stage.download_bytes for stage in stages), sum(r.update_bytes for r in report.rounds)
        accuracy = mean(run.report.accuracy for run in row)
        rows.append([name, percent(accuracy), f"{milliseconds:.0f}", f"{down / 1e6:.0f}", f"{up / 1e3:.1f}"])
    write_table("ladder", ["Fleet", "Mean, %", "Compute, ms a photo", "Down, MB", "Up, kB"], rows)
    write_plot("ladder", figure)


def years() -> Iterator[list[Run]]:
    run = Run("cifar10-night", "--ladder none --homes 20 --campaigns 5 --decoder huber")
    yield [run]
    report, (figure, (panel,)), rows = run.report, panels(1, 1), []
    draw_rounds(panel, report, "")
    for number, campaign in enumerate(report.campaigns, 1):
        panel.axvline(campaign.last_round, color="0.5", linestyle=":")
        spent = f"{campaign.epsilon:.2f}"
        rows.append([number, f"{campaign.new_examples:,}", campaign.last_round, percent(campaign.accuracy), spent])
    write_table("years", ["Campaign", "New examples", "Last round", "Accuracy, %", "Most ε spent"], rows)
    write_plot("years", figure)
