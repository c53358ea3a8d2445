"""The ONNX graphs of a stage: the encoder, from a picture to a vector, and any tail, from there to the embedding."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from edge_sdk.arrays import Floats, Pixels
from edge_sdk.capture.pictures import model_input
from edge_sdk.errors import RefusedError
from edge_sdk.inference.denormals import CAN_FLUSH, flushing_denormals
from edge_sdk.inference.graph_check import ENCODER_INPUTS, TAIL_INPUTS, check_graph
from edge_sdk.protocol.limits import MAX_ADDED, MAX_FEATURES, MAX_PICTURE_SIDE, MIN_PICTURE_SIDE

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads it on import, and otherwise reports to its maker

ALIGNMENT = 64

Provider = tuple[str, dict[str, str]]  # one of onnxruntime's, with its options
CPU: Provider = "CPUExecutionProvider", {}


class Checked(NamedTuple):
    """A file that has passed `check_graph`. Of bytes, onnxruntime keeps a copy, and parses it with the GIL held."""

    path: Path


class Graph:
    """A checked graph that gives `width` numbers. `threads` of 0 means one for each core."""

    width: int

    def __init__(
        self, graph: bytes | Checked, inputs: Mapping[bytes, str], threads: int, providers: Sequence[Provider] = (CPU,)
    ) -> None:
        import onnxruntime

        if not isinstance(graph, Checked):
            check_graph(graph, inputs)
        source = str(graph.path) if isinstance(graph, Checked) else graph
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        # Waking a thread takes as long as a layer, so they spin. Between frames the cores are the host program's.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.load_model_format", "ONNX")  # the format that was checked
        options.add_session_config_entry("session.set_denormal_as_zero", str(int(CAN_FLUSH)))
        with refusing(), flushing_denormals():
            self._session = onnxruntime.InferenceSession(source, options, providers=list(providers))

    @property
    def provider(self) -> str:
        return str(self._session.get_providers()[0])

    def run_blank(self) -> None:
        self._run(self.blank)

    def _try_on(self, blank: Mapping[str, NDArray[Any]]) -> None:
        self.blank = blank
        with flushing_denormals():
            ((trial,),) = self._session.run(None, blank)
        (self.width,) = trial.shape
        if not 1 <= self.width <= MAX_FEATURES or trial.dtype != np.float32:
            raise ValueError(f"it gives {self.width} numbers of type {trial.dtype}")

    def _run(self, inputs: Mapping[str, NDArray[Any]]) -> Floats:
        """One picture at a time, so that no graph can mix examples. Any failure gives zeros, and stays silent."""
        try:
            aligned = {name: _aligned(array) for name, array in inputs.items()}
            with flushing_denormals():
                vector = self._session.run(None, aligned)[0].reshape(self.width)
            if np.isfinite(vector).all():
                return np.asarray(vector, np.float32)
        except Exception:  # the server must not learn that one picture made its graph fail
            pass
        return np.zeros(self.width, np.float32)


class Encoder(Graph):
    def __init__(self, graph: bytes | Checked, threads: int = 0, providers: Sequence[Provider] = (CPU,)) -> None:
        super().__init__(graph, ENCODER_INPUTS, threads, providers)
        with refusing():
            (image,) = self._session.get_inputs()
            self.size = int(image.shape[1])
            if not MIN_PICTURE_SIDE <= self.size <= MAX_PICTURE_SIDE:
                raise ValueError(f"it takes pictures of {self.size} pixels")
            self._try_on({"image": np.zeros((1, self.size, self.size, 3), np.uint8)})

    def embed(self, picture: Image) -> Floats:
        return self.run(model_input(picture, self.size))

    def run(self, pixels: Pixels) -> Floats:
        return self._run({"image": pixels[None]})


class TailGraph(Graph):
    def __init__(self, graph: bytes, threads: int = 0) -> None:
        super().__init__(graph, TAIL_INPUTS, threads)
        with refusing():
            self.takes = features, added = tuple(int(value.shape[-1]) for value in self._session.get_inputs())
            if features > MAX_FEATURES or added > MAX_ADDED:
                raise ValueError(f"it takes {features} features and {added} added parameters")
            self._try_on({"features": np.zeros((1, features), np.float32), "added": np.zeros(added, np.float32)})

    def run(self, features: Floats, added: Floats) -> Floats:
        return self._run({"features": features[None], "added": added})


def _aligned(array: NDArray[Any]) -> NDArray[Any]:
    """Kernels round by their input's address, which must not depend on the examples that came before."""
    space = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    copy: NDArray[Any] = np.ndarray(array.shape, array.dtype, space, -space.ctypes.data % ALIGNMENT)
    copy[...] = array
    return copy


@contextmanager
def refusing() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise RefusedError(f"the encoder does not run here: {ascii(str(error))[1:-1]:.200}") from None
