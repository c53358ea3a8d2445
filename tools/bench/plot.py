"""The ratios beside their targets."""

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tools.bench import TARGETS

REACHED, MISSED = "#2a7f62", "#d98c2b"


def draw(ratios: dict[str, float]) -> Figure:
    figure = Figure((8, 1.3 + 0.42 * len(ratios)), layout="constrained")
    panel, targets = figure.subplots(), [TARGETS[key] for key in ratios]
    titles = [f"{target.title}: {ratio:.3g}×" for target, ratio in zip(targets, ratios.values(), strict=True)]
    colours = [REACHED if ratio >= TARGETS[key].reach else MISSED for key, ratio in ratios.items()]
    panel.barh(titles, list(ratios.values()), 0.6, color=colours)
    marks = panel.scatter([target.reach for target in targets], titles, 300, "black", marker="|", label="Target")
    panel.set(xscale="log", xlabel="The peer's cost divided by Keyhole's")
    panel.set_xlim(left=min(0.5, 0.8 * min(ratios.values())))
    panel.xaxis.set_major_formatter("{x:g}")
    panel.axvline(1, color="grey", linewidth=0.8)
    panel.invert_yaxis()
    handles = [Patch(color=REACHED, label="Reached"), Patch(color=MISSED, label="Missed"), marks]
    figure.legend(handles=handles, loc="outside upper right", ncols=3, frameon=False, markerscale=0.6)
    return figure
