"""What the robust decoder remembers of each sender. A record fades only when its sender answers again."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from aggregator.decoding.regression import Regression
from edge_sdk.arrays import Floats

TRAIL_KEPT, ECHO_KEPT = 0.9, 0.5  # from one answer to the next
LONGEST_TRAIL = 4096
LIFTED_AT_ONCE = 8  # senders: before it is folded, one update can take megabytes


class Records(NamedTuple):
    rounds: Floats
    echoes: Floats  # how much its updates resemble or oppose those of the others who held its keys
    trails: Floats  # the sum of its updates at unit length: where it has been pushing the model

    @classmethod
    def blank(cls, senders: int, parameters: int) -> "Records":
        return cls(np.zeros(senders), np.zeros(senders), np.zeros((senders, min(parameters, LONGEST_TRAIL))))

    def after(self, tensors: Sequence[Regression], unread: Floats) -> "Records":
        """Take in one round. Senders whose `unread` is 0 are in their records already, and only serve to compare."""
        starts = range(0, len(unread), LIFTED_AT_ONCE)
        directions = np.concatenate([_lifted(tensors, slice(start, start + LIFTED_AT_ONCE)) for start in starts])
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-30
        likeness = np.square(directions @ directions.T)
        np.fill_diagonal(likeness, 0)
        # A pair's likeness counts against the one that resembles more others, or one liar could frame many homes.
        blame = np.square(likeness.sum(axis=1)) + 1e-30
        echoes = (likeness * 2 * blame[:, None] / (blame[:, None] + blame)).sum(axis=1) / np.maximum(
            tensors[0].peers(), 1
        )
        return Records(
            self.rounds + unread,
            self.echoes * ECHO_KEPT**unread + unread * echoes,
            self.trails * TRAIL_KEPT ** unread[:, None] + unread[:, None] * directions,
        )

    @property
    def mean_echoes(self) -> Floats:
        return np.asarray(self.echoes * (1 - ECHO_KEPT) / (1 - ECHO_KEPT ** np.maximum(self.rounds, 1)))

    @property
    def scaled_trails(self) -> Floats:
        """Scaled so that a sender of pure noise has a variance of one in every direction, however old its record."""
        variances = (1 - TRAIL_KEPT ** (2 * np.maximum(self.rounds, 1))) / (1 - TRAIL_KEPT**2) / self.trails.shape[1]
        return np.asarray(self.trails / np.sqrt(variances)[:, None])


def folded(vectors: Floats) -> Floats:
    """A long last axis is folded with random signs, which keeps the angles between vectors, nearly."""
    if (length := vectors.shape[-1]) <= LONGEST_TRAIL:
        return vectors
    total = np.zeros((*vectors.shape[:-1], LONGEST_TRAIL))
    for number, signs in enumerate(_signs(math.ceil(length / LONGEST_TRAIL))):
        layer = vectors[..., number * LONGEST_TRAIL : (number + 1) * LONGEST_TRAIL]
        total[..., : layer.shape[-1]] += layer * signs[: layer.shape[-1]]
    return total


def _lifted(tensors: Sequence[Regression], senders: slice) -> Floats:
    lifts = [tensor.lift(senders) for tensor in tensors]
    return folded(np.hstack([lift.reshape(len(lift), -1) for lift in lifts]))


@cache
def _signs(layers: int) -> Floats:
    # Stored trails depend on them, and numpy never changes this older generator's stream.
    return np.random.RandomState(0).choice([-1.0, 1.0], (layers, LONGEST_TRAIL))
