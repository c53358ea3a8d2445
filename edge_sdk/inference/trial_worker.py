"""The other end of `try_graph`."""

from pathlib import Path

from edge_sdk.errors import RefusedError
from edge_sdk.inference.confined import serve
from edge_sdk.inference.encoder import Encoder, Graph, TailGraph
from edge_sdk.inference.gradients import GradientGraph
from edge_sdk.inference.trial import GradientsFor, Kind


class Replies:
    """The first request names the graph. The second runs it again, as a frame would."""

    _graph: Graph

    def __call__(self, request: tuple[Path, Kind] | None) -> str | None:
        if request is None:
            self._graph.run_blank()
            return None
        path, kind = request
        try:
            if isinstance(kind, GradientsFor):
                self._graph = GradientGraph(path.read_bytes(), kind.labels)
            else:
                self._graph = (Encoder if kind == "encoder" else TailGraph)(path.read_bytes(), threads=1)
        except RefusedError as reason:
            return str(reason)
        return None


if __name__ == "__main__":
    serve(Replies())
