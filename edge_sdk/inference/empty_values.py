"""Refusing a graph that makes something out of nothing.

With nothing to add up, some of onnxruntime's kernels leave their output as memory held it before. That would carry
one example into the next one's run. A size can be computed, so only a run shows it.
"""

import secrets
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from edge_sdk.errors import RefusedError
from edge_sdk.inference.encoder import refusing
from edge_sdk.inference.graph_check import outline
from edge_sdk.inference.operators import PICTURE_INPUTS

MAY_READ_NOTHING = (b"Concat", b"Shape")


def check_sizes(data: bytes, blank: Mapping[str, NDArray[Any]]) -> None:
    """For a graph that has passed `check_graph`, in which no input can choose a size."""
    empty = _empty_values(data, blank)
    for node in outline(data).graph[0].node:
        (operator,) = node.op_type
        read = [name for place, name in enumerate(node.input) if place in PICTURE_INPUTS[operator]]
        if operator not in MAY_READ_NOTHING and empty.intersection(read) and set(node.output) - empty - {b""}:
            raise RefusedError(f"the encoder gives {operator.decode()} an empty input, which devices do not run")


def _empty_values(data: bytes, blank: Mapping[str, NDArray[Any]]) -> set[bytes]:
    import onnxruntime

    model, tag = outline(data), secrets.token_hex(8)
    values = {name for node in model.graph[0].node for name in (*node.input, *node.output) if name}
    gauges = {f"{tag}-{number}": name for number, name in enumerate(values)}
    model.Clear()
    added = model.graph.add()  # protobuf merges it into the graph that it follows
    for gauge, name in gauges.items():
        added.node.add(op_type=[b"Size"], input=[name], output=[gauge.encode()])
        added.output.add(name=[gauge.encode()])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED  # each size at once, so that its value can go
    options.add_session_config_entry("session.load_model_format", "ONNX")
    with refusing():
        session = onnxruntime.InferenceSession(data + model.SerializeToString(), options, ["CPUExecutionProvider"])
        sizes = session.run(list(gauges), blank)
    return {name for name, size in zip(gauges.values(), sizes, strict=True) if not size}
