"""Which installed plug-ins are broken, and why. It imports other distributions' plug-ins, but none of ours."""

from collections.abc import Callable, Mapping
from importlib.metadata import EntryPoint

from commbench.core.catalog import standard_environment
from commbench.core.errors import CommbenchError
from commbench.core.registry import load_entry_point, plug_ins, standard_files, task_kind
from commbench.data.published import load_data_sets, published_set, published_sets
from commbench.harness.plugins import load_registered_recipe, registered


def find_plug_in_errors() -> dict[str, str]:
    """Return the error message of each broken plug-in, under a label such as "codec 'mine'"."""
    checks: Mapping[str, tuple[list[str], Callable[[str], object]]] = {
        "task": (plug_ins("tasks").all_names, _check_task),
        "environment": (standard_files().all_names, standard_environment),
        "data set": (published_sets().all_names, published_set),
        "codec": (registered().all_names, _check_codec),
        "study": (plug_ins("studies").all_names, _check_study),
    }
    errors = {}
    for category, (names, check) in checks.items():
        for name in names:
            try:
                check(name)
            except CommbenchError as error:
                errors[f"{category} '{name}'"] = str(error)
    return errors


def _is_external(entry: EntryPoint) -> bool:
    return entry.dist is None or entry.dist.name != "commbench"


def _check_task(name: str) -> None:
    kind = task_kind(name)
    if _is_external(plug_ins("tasks")[name]):
        for part in ("schema", "task", "view", "vector_view"):
            kind.load(part)
        load_data_sets(kind)


def _check_codec(name: str) -> None:
    entry = registered()[name]
    load_registered_recipe(entry).check_tables()
    if _is_external(entry):
        load_entry_point(entry)


def _check_study(name: str) -> None:
    entry = plug_ins("studies")[name]
    if _is_external(entry):
        load_entry_point(entry)
