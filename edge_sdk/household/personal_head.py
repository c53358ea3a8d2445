"""The personal head: what the home's examples add to the released model. Arrays in, arrays out.

It has no noise, so it never leaves, never feeds an update and never picks a question.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from edge_sdk.arrays import Floats, Integers, unit_rows
from edge_sdk.inference.guesses import ReleasedHead, Scores
from edge_sdk.protocol.labels import folded

# Distances are 1 − cosine. These three are shares of the usual distance between two pictures.
RIDGE = 0.3
LOOKALIKE_RAMP = 0.03, 0.15  # the nearest example has the whole say up to the first, and none from the second
EQUALLY_NEAR = 0.01  # among such examples, the latest word counts
ANCHOR = 100.0  # examples' worth of belief that what all pictures share needs no correction
FAMILIAR_SCORE = 0.5  # what it takes to name a picture that the release finds unfamiliar
LEAST_DISTANCE = 1e-3
CHUNK = 1024


class PersonalHead(NamedTuple):
    """A ridge regression on what the released head gets wrong, and the nearest example for frames that look like it."""

    labels: tuple[str, ...]
    weights: Floats
    embeddings: Floats  # of unit length, the latest last
    columns: Integers
    usual_distance: float
    corrects_trained_head: bool

    def scores(self, embedding: Floats, released: Scores) -> Scores:
        unit, values = unit_rows(embedding).astype(np.float32), np.zeros(len(self.labels))
        values[: len(released.values)] = released.values
        values = np.maximum(values + unit @ self.weights, 0)
        values /= max(1.0, values.sum())
        if self.corrects_trained_head and not released.values.any() and values.max() < FAMILIAR_SCORE:
            values[:] = 0
        # Not BLAS, whose threads would fight the model's.
        distances = (1 - np.einsum("nd,d->n", self.embeddings, unit)) / self.usual_distance
        share = np.interp(nearest := distances.min(), LOOKALIKE_RAMP, (1, 0))
        values *= 1 - share
        values[self.columns[np.flatnonzero(distances <= nearest + EQUALLY_NEAR)[-1]]] += share
        return Scores(self.labels, values)


class PersonalFit:
    """Keeps the regression's sums, so that one more example costs the same however many there are.

    An example whose embedding is not known yet, or that is gone, has a row of zeros, which adds nothing.
    """

    def __init__(self, released: ReleasedHead) -> None:
        self._released, head = released, released.head
        self._head, self._labels, self._places = head, list(head.labels), head.columns
        self._rows: dict[bytes, int] = {}
        self._used = 0
        self._embeddings, self._columns = np.zeros((16, head.width), np.float32), np.zeros(16, int)
        self._gram, self._cross = np.zeros((head.width, head.width)), np.zeros(head.weights.shape)
        self._sum, self._landmarks_distance = np.zeros(head.width), 1.0
        if released.landmarks is not None and len(marks := released.landmarks.T[released.landmarks.any(axis=0)]):
            shared = unit_rows(marks).mean(axis=0)
            self._gram += ANCHOR * (shared @ shared) * np.outer(shared, shared)
            self._landmarks_distance = 1 - 1 / max(1.0, float(np.square(marks[0], dtype=np.float64).sum()))

    @property
    def fingerprints(self) -> list[bytes]:
        return list(self._rows)

    def following(self, released: ReleasedHead) -> "PersonalFit":
        """The same examples under another head. Stages share one space, so their embeddings still serve."""
        fit = PersonalFit(released)
        for fingerprint, row in self._rows.items():
            fit.label(fingerprint, self._labels[self._columns[row]])
        if released.head.width == self._head.width:
            fit.place({fingerprint: self._embeddings[row] for fingerprint, row in self._rows.items()})
        return fit

    def label(self, fingerprint: bytes, label: str | None) -> None:
        """Make an example the latest, with no embedding yet. With no label, drop it."""
        if fingerprint in self._rows:
            self.place({fingerprint: np.zeros(self._head.width)})
            del self._rows[fingerprint]
        if label is None:
            return
        if folded(label) not in self._places:
            self._places[folded(label)] = len(self._labels)
            self._labels.append(label)
            self._cross = np.pad(self._cross, ((0, 0), (0, 1)))
        if self._used == len(self._columns):
            self._embeddings = np.pad(self._embeddings, ((0, self._used), (0, 0)))
            self._columns = np.pad(self._columns, (0, self._used))
        self._rows[fingerprint], self._columns[self._used] = self._used, self._places[folded(label)]
        self._used += 1

    def place(self, embeddings: Mapping[bytes, Floats]) -> None:
        known = [fingerprint for fingerprint in embeddings if fingerprint in self._rows]
        for start in range(0, len(known), CHUNK):
            chunk = known[start : start + CHUNK]
            rows = [self._rows[fingerprint] for fingerprint in chunk]
            self._count(rows, -1)
            self._embeddings[rows] = unit_rows(np.stack([embeddings[fingerprint] for fingerprint in chunk]))
            self._count(rows, 1)

    def solve(self) -> PersonalHead | None:
        if not self._rows:
            return None
        count = len(self._rows)
        own_distance = (
            1 - max(0.0, float(self._sum @ self._sum) - count) / count**2
        )  # 1 until several examples show better
        usual = max(LEAST_DISTANCE, min(own_distance, self._landmarks_distance))
        weights = np.linalg.solve(self._gram + RIDGE * usual * np.eye(len(self._gram)), self._cross)
        used, trained = slice(self._used), self._head.is_trained
        return PersonalHead(tuple(self._labels), weights, self._embeddings[used], self._columns[used], usual, trained)

    def _count(self, rows: list[int], sign: int) -> None:
        embeddings = self._embeddings[rows].astype(np.float64)
        misses = np.zeros((len(rows), len(self._labels)))
        misses[range(len(rows)), self._columns[rows]] = 1
        misses[:, : len(self._head.labels)] -= self._released.values(embeddings)
        self._sum += sign * embeddings.sum(axis=0)
        self._gram += sign * embeddings.T @ embeddings
        self._cross += sign * embeddings.T @ misses
