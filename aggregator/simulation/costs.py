"""What a simulated model would cost a device."""

import timeit
from functools import partial

import numpy as np

from aggregator.project import Project
from aggregator.simulation.report import StageRecord, Trained
from aggregator.store import queries
from aggregator.store.files import Files
from edge_sdk.inference.encoder import Encoder
from edge_sdk.protocol.head import Head
from edge_sdk.protocol.messages import Model
from edge_sdk.protocol.weights import Added

TRIALS = 10


def trained_parameters(files: Files, model: Model) -> Trained:
    weights, size = [Head.from_bytes(files.read(model.head)).weights], model.head.size
    if tail := model.current.tail:
        weights.append(Added.from_bytes(files.read(tail.added)).weights)
        size += tail.added.size
    flat = np.concatenate(weights, axis=None)
    return Trained(len(flat), float(np.mean(flat == 0)), size)


def stage_costs(project: Project) -> list[StageRecord]:
    with project.transaction() as session:
        rows = queries.stages(session)
    records = []
    for row in rows:
        encoder, tail = Encoder(project.files.read(row.start.encoder), threads=1), row.start.tail
        blank = np.zeros((encoder.size, encoder.size, 3), np.uint8)
        seconds = min(timeit.repeat(partial(encoder.run, blank), number=1, repeat=TRIALS))
        size = row.start.encoder.size + (tail.graph.size + tail.gradients.size if tail and tail.gradients else 0)
        records.append(StageRecord(row.name, size, round(1000 * seconds, 2)))
    return records
