"""Exporting a stage's encoder: in 8-bit integers, if public photos show that this costs next to nothing."""

import numpy as np

from aggregator.models.agreement import FEWEST_TO_JUDGE, accuracy_lost
from aggregator.models.integers import in_integers
from aggregator.models.networks import outputs, to_onnx
from aggregator.models.patterns import patterns
from aggregator.networks.backbones import Embedder, Transformer, Trunk
from aggregator.photo_sets import Public, spread
from edge_sdk.arrays import Floats, Pixels
from edge_sdk.inference.encoder import Encoder
from edge_sdk.terminal import progress, say

MOST_LOST = 0.005
FEWEST_TO_SCALE_BY, MOST_TO_SCALE_BY, MOST_TO_JUDGE = 8, 32, 600
FEWEST_FOR_INTEGERS = FEWEST_TO_SCALE_BY + FEWEST_TO_JUDGE


def integer_encoder(name: str, network: Embedder, tuned_blocks: int, public: Public) -> bytes | None:
    """The whole network, or its trunk if any blocks are tuned. None if it loses too much."""
    backbone, count, size = network.backbone, *public.pixels.shape[:2]
    assert isinstance(backbone, Transformer)
    scaling = spread(count, min(MOST_TO_SCALE_BY, count - FEWEST_TO_JUDGE))
    judging = public.without(scaling).thinned(MOST_TO_JUDGE)
    # Scales from blurred or evenly lit photos alone would cut off what a home's camera sees.
    pictures = np.concatenate([public.pixels[scaling], patterns(len(scaling) // 2, size)])
    converted = in_integers(backbone, len(backbone.layers) - tuned_blocks, pictures)
    graph = to_onnx(Embedder(converted, network.projection), size)
    exact = outputs(network, judging.pixels, f"Reading in floats ({name})")
    lost = accuracy_lost(exact, _embeddings(graph, judging.pixels, name), judging.columns, judging.labels)
    if not lost <= MOST_LOST:
        say(f"The {name} stage stays in floats: 8-bit integers would cost it {100 * lost:.2f} points of accuracy.")
        return None
    say(f"The {name} stage runs in 8-bit integers, which cost it {100 * lost:.2f} points of accuracy.")
    return to_onnx(Trunk(converted, tuned_blocks), size) if tuned_blocks else graph


def _embeddings(graph: bytes, pixels: Pixels, name: str) -> Floats:
    encoder = Encoder(graph)
    return np.stack(
        [encoder.run(picture) for picture in progress(pixels, f"Reading in integers ({name})", unit="photo", delay=1)]
    )
