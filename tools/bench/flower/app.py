"""The head as a Flower user would train it: FedAvg, with no privacy. This file runs in Flower's environment."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

LOCAL_STEPS, RATE = 10, 30.0  # the best of six pairs on the digits

client = ClientApp()
server = ServerApp()


def train(message: Message, context: Context) -> Message:
    held, (weights,) = np.load(context.node_config["examples"]), message.content["arrays"].to_numpy_ndarrays()
    embeddings, truth = held["embeddings"], np.eye(weights.shape[1], dtype=np.float32)[held["columns"]]
    for _ in range(LOCAL_STEPS):
        scores = embeddings @ weights
        beliefs = np.exp(scores - scores.max(axis=1, keepdims=True))
        weights = weights - RATE * embeddings.T @ (beliefs / beliefs.sum(axis=1, keepdims=True) - truth) / len(truth)
    content = {"arrays": ArrayRecord([weights]), "metrics": MetricRecord({"num-examples": len(truth)})}
    return Message(RecordDict(content), reply_to=message)


def run(grid: Grid, context: Context) -> None:
    settings, senders = context.run_config, 0

    def count(replies: list[RecordDict], _weighted_by: str) -> MetricRecord:
        nonlocal senders
        senders = len(replies)
        return MetricRecord()

    def note(number: int, arrays: Any) -> None:
        part = Path(settings["out"]) / "part.npz"
        np.savez(part, weights=arrays.to_numpy_ndarrays()[0], closed=time.time(), senders=senders)
        part.rename(part.with_stem(f"round-{number}"))

    everyone = {"min_train_nodes": settings["devices"], "min_available_nodes": settings["devices"]}
    strategy = FedAvg(fraction_evaluate=0, train_metrics_aggr_fn=count, **everyone)
    start = ArrayRecord([np.zeros((settings["width"], settings["labels"]), np.float32)])
    strategy.start(grid, start, settings["rounds"], evaluate_fn=note)


client.train()(train)
server.main()(run)
