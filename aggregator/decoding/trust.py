"""From the senders' records to their weights. Every score compares with the median sender, so most must be honest.

Updates and trails are gradients: the model moves against them.
"""

import math
from typing import NamedTuple

import numpy as np

from aggregator.decoding.records import Records, folded
from edge_sdk.arrays import Floats, unit_rows

FEWEST_SENDERS = 20  # with fewer, medians and spreads are too rough to judge by
NORMAL_QUARTILE = 0.6745

# A weight falls from 1 to 0 between the two numbers.
SIZE_RAMP = 1.0, 2.0
ECHO_RAMP = 2.5, 3.5  # times the median sender's
HARM_RAMP = 2.0, 4.0  # deviations
BLOC_RAMP = 1.5, 3.5  # deviations
BLOCS = 3
PROBATION_ROUNDS = 4
SMALL_BLOC_RAMP = 0.05, 0.1  # as a share of the senders
HELPS_VALIDATION_RAMP, HELPS_MODEL_RAMP = (0.15, 0.3), (0.1, 0.2)  # cosines


class Guides(NamedTuple):
    weights: Floats  # as trained so far
    validation_gradient: Floats | None


class Trust(NamedTuple):
    weights: Floats
    reasons: list[str]


def trust(records: Records, guides: Guides, sizes: Floats) -> Trust:
    """`sizes` are the norms of this round's updates, as multiples of the most that an honest one can have."""
    trails, echoes = records.scaled_trails, records.mean_echoes
    scores = {
        "it is new": np.minimum(1, records.rounds / np.clip(np.median(records.rounds), 1, PROBATION_ROUNDS)) ** 2,
        "its update is larger than an honest one can be": _ramp(sizes, *SIZE_RAMP),
        "its updates echo or oppose those of others": _ramp(echoes / (np.median(echoes) + 1e-30), *ECHO_RAMP),
        "it undoes what the model has learned": _harm(trails @ unit_rows(folded(guides.weights))),
        "it pushes steadily with a bloc, away from the rest": _bloc(trails, guides),
    }
    if guides.validation_gradient is not None:
        scores["it harms the validation photos"] = _harm(-trails @ unit_rows(folded(guides.validation_gradient)))
    table, reasons = np.array(list(scores.values())), list(scores)
    weights, worst = table.min(axis=0), table.argmin(axis=0)
    return Trust(weights, [reasons[row] if weight < 1 else "" for weight, row in zip(weights, worst, strict=True)])


def _harm(leans: Floats) -> Floats:
    """A whole trail is measured against today's guide, which a liar could not know when it laid the trail."""
    leans = leans - np.median(leans)
    spread = -np.median(leans[leans <= 0]) / NORMAL_QUARTILE  # from the side on which liars gain nothing
    return _ramp(leans / max(1.0, float(spread)), *HARM_RAMP)


def principal_directions(trails: Floats) -> Floats:
    centred = trails - trails.mean(axis=0)
    directions = np.linalg.eigh(centred @ centred.T)[1][:, -BLOCS:].T @ centred
    return unit_rows(directions)


def _bloc(trails: Floats, guides: Guides) -> Floats:
    """Whatever direction liars push in, their trails part from the rest along it, and it becomes a principal one."""
    weights: Floats = np.ones(len(trails))
    by_chance = 1 + math.sqrt(trails.shape[1] / len(trails))  # the spread of pure noise along its first direction
    for direction in principal_directions(trails):
        places = trails @ direction
        places -= np.median(places)
        spread = max(by_chance, float(np.median(np.abs(places))) / NORMAL_QUARTILE)
        for side in (1, -1):
            kept = _ramp(side * places / spread, *BLOC_RAMP)
            weights = np.minimum(weights, np.maximum(kept, _pardon(1 - kept, trails, guides)))
    return weights


def _pardon(membership: Floats, trails: Floats, guides: Guides) -> Floats:
    """Homes that alone hold a label are a bloc too. So a bloc keeps its weight if it is small, or if it helps.

    Only labelled photos can show whether what sets it apart helps. Without them, agreeing with the model has to do.
    """
    if guides.validation_gradient is None:
        doubt = _ramp(-unit_rows(membership @ trails) @ unit_rows(folded(guides.weights)), *HELPS_MODEL_RAMP)
    else:
        apart = unit_rows(membership @ (trails - trails.mean(axis=0)))
        doubt = _ramp(apart @ unit_rows(folded(guides.validation_gradient)), *HELPS_VALIDATION_RAMP)
    return np.asarray(np.maximum(1 - doubt, _ramp(np.asarray(membership.mean()), *SMALL_BLOC_RAMP)))


def _ramp(scores: Floats, start: float, end: float) -> Floats:
    return np.asarray(np.clip((end - scores) / (end - start), 0, 1))
