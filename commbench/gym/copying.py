"""`copy.deepcopy` for objects that hold a task or a codec."""

import copy
from typing import Any, Self

from commbench.core.codec import Codec
from commbench.core.devices import CPU
from commbench.core.task import Task
from commbench.harness.instances import private_copy


class DeepCopyMixin:
    """Deep copies share the task, and get their own codec even if it holds a lock or a runtime's session."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = object.__new__(type(self))
        memo[id(self)] = duplicate
        for value in vars(self).values():
            if isinstance(value, Task):  # It has no episode state, and a copy would read its data file again.
                memo[id(value)] = value
            elif isinstance(value, Codec) and id(value) not in memo:
                memo[id(value)] = private_copy(value, CPU)
        vars(duplicate).update(copy.deepcopy(vars(self), memo))
        return duplicate
