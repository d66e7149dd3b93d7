"""Gymnasium ids for the standard environments."""

import tomllib
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium

from commbench.core.errors import CommbenchError
from commbench.core.registry import standard_files, task_kind


@dataclass
class _DeferredEntryPoint:
    """Loads an environment's class in `gymnasium.make`, which then raises the cause if its package is broken."""

    env_id: str
    part: Literal["view", "vector_view"]

    def __call__(self, **arguments: Any) -> Any:
        from commbench.core.catalog import standard_environment

        kind = task_kind(standard_environment(self.env_id).task)
        return kind.load(self.part)(**arguments)


def _get_entry_points(env_id: str) -> tuple[Any, Any]:
    """Return the entry points of the single and of the vector form."""
    try:
        values = tomllib.loads(standard_files()[env_id].read_text(encoding="utf-8-sig"))
        kind = task_kind(values.get("task"))
    except (CommbenchError, tomllib.TOMLDecodeError, UnicodeDecodeError, OSError):
        return _DeferredEntryPoint(env_id, "view"), _DeferredEntryPoint(env_id, "vector_view")
    return kind.locator(kind.view), kind.locator(kind.vector_view)


def register_environments() -> None:
    """Register every standard environment as `commbench/ID`. A broken one fails only when it is made."""
    for env_id in standard_files().all_names:
        entry_point, vector_entry_point = _get_entry_points(env_id)
        gymnasium.register(
            f"commbench/{env_id}", entry_point, vector_entry_point=vector_entry_point, kwargs={"env": env_id}
        )
