"""Moving the training state up the ladder. The head needs no change; added parameters are distilled upward."""

import numpy as np
from sqlalchemy.orm import Session

from aggregator.store import queries
from aggregator.store.files import Files
from aggregator.store.tables import ProjectRow, StageRow
from edge_sdk.arrays import Floats
from edge_sdk.inference.encoder import TailGraph
from edge_sdk.protocol.weights import Added


def climb(session: Session, files: Files, state: ProjectRow, position: int) -> None:
    stages = queries.stages(session)
    for lower, upper in zip(stages[state.stage : position], stages[state.stage + 1 :], strict=False):
        if lower.added and state.round:
            _carry(files, lower, upper)
    state.stage = position


def _carry(files: Files, lower: StageRow, upper: StageRow) -> None:
    from aggregator.models.fitting import carry_upward  # a server that trains the head alone never loads torch
    from aggregator.networks.tails import Tail

    def tail_and_features(row: StageRow) -> tuple[Tail, Floats]:
        tail = row.start.tail
        assert tail
        width = TailGraph(files.read(tail.graph)).takes[0]
        return Tail.from_bytes(files.read(tail.network)), np.frombuffer(row.public, "<f4").reshape(-1, width)

    assert lower.added and upper.added
    tail, features = tail_and_features(lower)
    weights = carry_upward(tail, Added.from_bytes(lower.added).weights, features, *tail_and_features(upper))
    upper.added = Added(Added.from_bytes(upper.added).shapes, weights).to_bytes()
