"""The order in which episodes take a split's samples."""

import itertools
import math
from collections import deque

import numpy as np
import torch
from torch import Tensor

# Training episodes come in shuffled runs of neighboring samples, which are drawn and cached together.
_RUN_LENGTH = 50


class SampleStream:
    """The sample indices of one environment, or of a whole batch that was given one seed.

    Its position is plain data, because `copy.deepcopy` cannot copy a generator.
    """

    def __init__(self, size: int, shuffled: bool, random: np.random.Generator, seed: int | None) -> None:
        self.random = random
        self._size = size
        self._shuffled = shuffled
        self._run_starts: deque[int] = deque()
        self._run_indices: deque[int] = deque()
        self._next_index = 0 if shuffled else _choose_first_index(size, random, seed)

    def take(self, count: int) -> Tensor:
        """Return the next `count` sample indices, int64 [count]."""
        pop_index = self._pop_shuffled_index if self._shuffled else self._pop_sequential_index
        return torch.tensor([pop_index() for _ in range(count)], dtype=torch.int64)

    def _pop_sequential_index(self) -> int:
        index = self._next_index
        self._next_index = (index + 1) % self._size
        return index

    def _pop_shuffled_index(self) -> int:
        if not self._run_indices:
            if not self._run_starts:
                self._run_starts = self._shuffle_range(0, self._size, _RUN_LENGTH)
            start = self._run_starts.popleft()
            stop = min(start + _RUN_LENGTH, self._size)
            self._run_indices = self._shuffle_range(start, stop)
        return self._run_indices.popleft()

    def _shuffle_range(self, start: int, stop: int, step: int = 1) -> deque[int]:
        return deque(self.random.permutation(np.arange(start, stop, step)).tolist())


def _choose_first_index(size: int, random: np.random.Generator, seed: int | None) -> int:
    if seed is None:
        return int(random.integers(size))
    # The golden ratio sets consecutive seeds, as vector environments assign them, far apart.
    stride = next(step for step in itertools.count(round(0.618 * size)) if math.gcd(step, size) == 1)
    return seed * stride % size
