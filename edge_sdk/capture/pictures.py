"""Pictures: frames as Keyhole keeps them, in RGB and no larger than any model needs."""

import io
import math
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from edge_sdk.arrays import Pixels
from edge_sdk.errors import InputError
from edge_sdk.protocol.limits import MAX_PICTURE_SIDE

COLOURED, GREY = ("rgb", "rgba", "bgr", "bgra"), ("gray", "grey")
FRACTION_LIMIT = 1.5  # a detector's fractions can reach a little past the frame
LOSSLESS_PIXELS = 128 * 128  # JPEG's blocks would show in anything this small


def to_picture(frame: ArrayLike, box: ArrayLike | None = None, color: str = "rgb") -> Image.Image:
    """Copy a frame, or the box (left, top, right, bottom) in it, into a picture.

    The ledger knows an example by these pixels. Changing how they are made would refill budgets.
    """
    pixels = np.asarray(frame.convert("RGB") if isinstance(frame, Image.Image) else frame)
    if pixels.ndim == 2:
        pixels = pixels[:, :, None]
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        what = f"an array of shape {pixels.shape}" if pixels.ndim else type(frame).__name__
        raise InputError(f"A frame is an array of height × width, with 1, 3 or 4 channels last. This is {what}.")
    pixels = _crop(pixels, box)
    layout = _layout(pixels.shape[2], color)
    if pixels.dtype != np.uint8:
        pixels, layout = _as_bytes(pixels[:, :, :3]), layout[:3]
    height, width = pixels.shape[:2]
    # Pillow orders the colours in the same pass in which it copies them.
    picture = Image.frombytes(
        "L" if layout == "L" else "RGB", (width, height), np.ascontiguousarray(pixels).data, "raw", layout
    )
    if (factor := math.ceil(max(height, width) / MAX_PICTURE_SIDE)) > 1:
        picture = picture.reduce(factor)
    return picture.convert("RGB") if layout == "L" else picture


def model_input(picture: Image.Image, size: int) -> Pixels:
    return np.asarray(picture.resize((size, size), Image.Resampling.BICUBIC))


def encode_picture(picture: Image.Image, *, lossless: bool = False) -> bytes:
    buffer = io.BytesIO()
    if lossless or picture.width * picture.height <= LOSSLESS_PIXELS:
        picture.save(buffer, "PNG", compress_level=1)
    else:
        picture.save(buffer, "JPEG", quality=95)
    return buffer.getvalue()


def decode_picture(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data), formats=("PNG", "JPEG")).convert("RGB")


def _crop(pixels: NDArray[Any], box: ArrayLike | None) -> NDArray[Any]:
    if box is None:
        return pixels
    left, top, right, bottom = edges = _edges(box)
    named = f"({', '.join(f'{edge:g}' for edge in edges)})"
    if all(abs(edge) < FRACTION_LIMIT for edge in edges):
        raise InputError(f"The box {named} looks like fractions of the frame. Give it in pixels.")
    inside = pixels[_span(top, bottom, pixels.shape[0]), _span(left, right, pixels.shape[1])]
    if not inside.size:
        raise InputError(
            f"The box {named} holds none of this {pixels.shape[1]} × {pixels.shape[0]} frame. "
            "A box is (left, top, right, bottom) in pixels."
        )
    return inside


def _edges(box: Any) -> list[float]:
    """Goes by iteration, which works on a tensor that is on a GPU too."""
    with suppress(TypeError, ValueError, OverflowError):
        row = box[0] if getattr(box, "shape", None) == (1, 4) else box
        if not isinstance(row, str | bytes) and len(row) == 4:
            edges = [float(edge) for edge in row]
            if all(map(math.isfinite, edges)):
                return edges
    raise InputError(f"A box is four numbers, (left, top, right, bottom) in pixels. This is {box!r:.100}.")


def _span(start: float, end: float, length: int) -> slice:
    """A sliver that rounds to nothing still gets the pixel that it lies in."""
    start, end = (min(max(edge, 0), length) for edge in (start, end))
    if start < end and round(start) == round(end):
        return slice(int(start), int(start) + 1)
    return slice(round(start), round(end))


def _layout(channels: int, color: str) -> str:
    """As Pillow names it."""
    order = str(color).lower()
    if order not in (*COLOURED, *GREY):
        raise InputError(f"color is one of rgb, bgr, rgba, bgra and gray, not {color!r}.")
    if channels == 1:
        return "L"
    if order in GREY:
        raise InputError(f"color is {color!r}, but the frame has {channels} channels.")
    return order[:3].upper().ljust(channels, "X")


def _as_bytes(pixels: NDArray[Any]) -> NDArray[Any]:
    if pixels.dtype.kind == "f" and pixels.min() >= 0 and pixels.max() <= 1:
        return np.asarray(np.rint(pixels * 255), np.uint8)
    raise InputError(
        f"A frame holds uint8, or floats from 0 to 1. This one holds {pixels.dtype} with a scale that is not known: "
        "convert it to uint8."
    )
