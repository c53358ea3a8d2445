import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node, make_tensor_value_info

from edge_sdk.errors import RefusedError
from edge_sdk.inference.empty_values import check_sizes
from edge_sdk.inference.encoder import Encoder
from edge_sdk.inference.graph_check import check_graph
from tests.device.makers import make_graph

CONSTANTS = {
    **{name: np.int64([number]) for number, name in enumerate(("zero", "one"))},
    "no_channels": np.int64([1, 0, 1, 1]),
    "no_filters": np.zeros((3, 0, 1, 1), "f4"),
    "no_rows": np.zeros((0, 3), "f4"),
    "no_columns": np.zeros((1, 0), "f4"),
}
CUT = make_node("Slice", ["mean", "zero", "zero", "one"], ["nothing"])
FROM_NOTHING = {
    "Conv": [
        make_node("Reshape", ["nothing", "no_channels"], ["maps"], allowzero=1),
        make_node("Conv", ["maps", "no_filters"], ["sums"]),
        make_node("Flatten", ["sums"], ["stale"]),
    ],
    "Gemm": [make_node("Gemm", ["nothing", "no_rows"], ["stale"])],
    "MatMul": [make_node("MatMul", ["no_columns", "no_rows"], ["stale"])],  # which is folded as the graph loads
    "ReduceSum": [make_node("ReduceSum", ["nothing"], ["stale"])],
}


def graph_with(*nodes):
    return make_graph(CUT, *nodes, make_node("Add", ["mean", "stale"], ["embedding"]), constants=CONSTANTS)


def check(model):
    check_sizes(model.SerializeToString(), Encoder(model.SerializeToString()).blank)


@pytest.mark.parametrize("operator", FROM_NOTHING)
def test_no_operator_may_make_numbers_from_an_empty_value(operator):
    with pytest.raises(RefusedError, match=f"gives {operator} an empty input"):
        check(graph_with(*FROM_NOTHING[operator]))


def test_an_empty_value_may_stay_empty_or_be_joined_to_another():
    nodes = make_node("Neg", ["nothing"], ["still"]), make_node("Concat", ["still", "mean"], ["stale"], axis=1)
    check(model := graph_with(*nodes))
    assert Encoder(model.SerializeToString()).width == 3


@pytest.mark.parametrize("place", ["value_info", "output"])
def test_an_inner_value_may_not_claim_a_shape(place):
    model = make_graph()
    getattr(model.graph, place).append(make_tensor_value_info("mean", TensorProto.FLOAT, [1, 0]))
    with pytest.raises(RefusedError, match="declares the shape of an inner value"):
        check_graph(model.SerializeToString())
