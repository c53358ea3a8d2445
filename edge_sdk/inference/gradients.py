"""The graph that gives one example's embedding, and its gradient for a stage's added parameters."""

from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from threading import Thread

import numpy as np

from edge_sdk.arrays import Floats, Integers
from edge_sdk.inference.encoder import Graph, refusing
from edge_sdk.protocol.limits import MAX_ADDED, MAX_FEATURES, MAX_WIDTH

GRADIENT_INPUTS = dict.fromkeys((b"features", b"added", b"head", b"truth"), "floats")


class GradientGraph(Graph):
    """Each example gets a run and a thread to itself, `lanes` at once. Its products are too small to share out."""

    lanes = 1

    def __init__(self, graph: bytes, labels: int) -> None:
        super().__init__(graph, GRADIENT_INPUTS, threads=1)
        with refusing():
            shapes = {value.name: value.shape for value in self._session.get_inputs()}
            features, added, width = map(int, (shapes["features"][1], shapes["added"][0], shapes["head"][0]))
            self.takes = features, added, width, labels
            if features > MAX_FEATURES or added > MAX_ADDED or width > MAX_WIDTH:
                raise ValueError(f"it takes {features} features, {added} parameters and a head {width} wide")
            blank = np.zeros(features), 0, np.zeros((width, labels)), np.zeros(added)
            self._try_on(_inputs(*blank))
            if self.width != width + added:
                raise ValueError(f"it gives {self.width} numbers, not {width + added}")

    def run(
        self, features: Floats, columns: Integers, head: Floats, added: Floats, checkpoint: Callable[[], object]
    ) -> tuple[Floats, Floats]:
        """The examples' embeddings and gradients. `checkpoint` is called between them, and can raise to break off."""
        results, waiting = np.zeros((len(features), self.width), np.float32), deque(range(len(features)))

        def work(after_each: Callable[[], object] = lambda: None) -> None:
            with suppress(IndexError):
                while True:
                    place = waiting.popleft()
                    results[place] = self._run(_inputs(features[place], columns[place], head, added))
                    after_each()

        # Python may refuse a new thread, as after the host's main thread has returned. Failing then would show the
        # server which devices have examples, so this thread does whatever is left.
        with ExitStack() as stack:
            with suppress(RuntimeError):
                for _ in range(min(self.lanes, len(features)) - 1):
                    (lane := Thread(target=work, name="keyhole-gradients", daemon=True)).start()
                    stack.callback(lane.join)
            stack.callback(waiting.clear)
            work(checkpoint)
        return results[:, : len(head)], results[:, len(head) :]


def _inputs(features: Floats, column: int, head: Floats, added: Floats) -> dict[str, Floats]:
    truth = np.arange(head.shape[1]) == column
    inputs = {"features": features[None], "added": added, "head": head, "truth": truth[None]}
    with np.errstate(all="ignore"):
        return {name: np.asarray(array, np.float32) for name, array in inputs.items()}
