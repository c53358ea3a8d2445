"""How much time and memory a server's file may take on this device."""

import os
import time
from functools import cache
from typing import NamedTuple

import numpy as np

GIB = 1 << 30
OPERATIONS = 1e12  # ViT-base at 224 pixels takes 35e9, and DINOv2-small at 448 takes 64e9
LEAST_SECONDS, MOST_SECONDS = 10.0, 180.0
WORKING_MEMORY = GIB
COPIES = 4  # of its weights, that a runtime may hold while it loads them
MACHINE_SHARE = 0.75
ENGINE_SECONDS = 1800.0


class Allowance(NamedTuple):
    seconds: float  # of processor time, so that a busy host program changes no verdict
    memory: int

    def to_load(self, file_size: int) -> "Allowance":
        """Each copy of a large file's weights takes time of its own."""
        return Allowance(self.seconds * (1 + COPIES * file_size / GIB), self.memory)


def graph_allowance(file_size: int) -> Allowance:
    """For running a graph on one example."""
    return Allowance(_seconds(), min(WORKING_MEMORY + COPIES * file_size, _machine_memory()))


def engine_allowance(file_size: int) -> Allowance:
    """For loading a graph on a GPU, whose libraries are large. TensorRT then times many kernels for each layer."""
    return Allowance(ENGINE_SECONDS, min(4 * WORKING_MEMORY + COPIES * file_size, _machine_memory()))


def _machine_memory() -> int:
    return int(MACHINE_SHARE * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


@cache
def _seconds() -> float:
    """Any fixed time would either refuse real models on a Raspberry Pi, or let a server stall a fast computer."""
    matrices = np.ones((100, 64, 64), np.float32)  # too small for BLAS to use a second core
    taken = []
    for _ in range(5):
        start = time.perf_counter()
        np.matmul(matrices, matrices)
        taken.append(time.perf_counter() - start)
    return min(max(min(taken) * OPERATIONS / (2 * 64 * matrices.size), LEAST_SECONDS), MOST_SECONDS)
