"""TOML files and KEY=VALUE pairs, read into schemas with errors that name the field."""

import hashlib
import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from commbench.core.errors import CommbenchError, unknown


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


Model = TypeVar("Model", bound=BaseModel)
OneOrSeveral = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Lowercase = BeforeValidator(lambda value: str(value).strip().lower())


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise CommbenchError(f"{path} is not UTF-8 text. Save it as UTF-8, as TOML requires.") from error
    except OSError as error:
        raise CommbenchError(f"{path} cannot be read: {error.strerror}.") from error
    except tomllib.TOMLDecodeError as error:
        raise CommbenchError(f"{path} is not valid TOML: {error}") from error


def parse_pairs(pairs: Iterable[str]) -> dict[str, Any]:
    """Read KEY=VALUE pairs. A value is TOML where it parses as that, and otherwise text."""
    values: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not key or not equals:
            raise CommbenchError(f"'{pair}' is not of the form KEY=VALUE.")
        if key in values:
            raise CommbenchError(f"'{key}' is given twice. Give it once.")
        literal = text.lower() if text.lower() in ("true", "false") else text
        try:
            values[key] = tomllib.loads(f"value = {literal}")["value"]
        except tomllib.TOMLDecodeError:
            values[key] = text
    return values


def validate(
    schema: type[Model], values: Mapping[str, Any], source: str | Path, known_keys: Iterable[str] | None = None
) -> Model:
    """Parse `values` from `source`. The error for an unknown key lists `known_keys`, by default every field."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        keys = list(schema.model_fields if known_keys is None else known_keys)
        messages = dict.fromkeys(_describe_problem(problem, schema, keys) for problem in error.errors())
        raise CommbenchError(f"{source}: {' '.join(messages)}") from error


def _describe_problem(problem: Mapping[str, Any], schema: type[BaseModel], known_keys: list[str]) -> str:
    location = problem["loc"]
    field = ".".join(part for part in location if isinstance(part, str))
    if problem["type"] == "extra_forbidden" and len(location) == 1:
        return str(unknown("key", field, known_keys))
    if problem["type"] == "missing" and not isinstance(location[-1], int):
        return f"{field} is missing."
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] in ("tuple_type", "missing"):  # A scalar for a list, or a list that lacks an item.
        annotation = schema.model_fields[field].annotation if field in schema.model_fields else None
        message = _describe_list(_get_tuple_length(annotation), problem["input"])
    return f"{field} = {problem['input']!r}: {message}." if field else f"{message}."


def _get_tuple_length(annotation: Any) -> int | None:
    """Return the length of the fixed-length tuple that `annotation` allows, if it allows one."""
    arguments = get_args(annotation)
    if get_origin(annotation) is tuple:
        return None if Ellipsis in arguments else len(arguments)
    return next(filter(None, map(_get_tuple_length, arguments)), None)


def _describe_list(length: int | None, value: Any) -> str:
    message = f"write a list of {length} values in brackets" if length else "write a list in brackets"
    if isinstance(value, int | float):
        message += f", such as {json.dumps([value] * (length or 1))}"
    return message


def digest(values: Any) -> str:
    """A short, stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def parse_lists(pairs: Iterable[str]) -> dict[str, list[Any]]:
    """Read KEY=A,B,C. Each value is read as `parse_pairs` would, and may be a list in brackets, or `none`."""
    lists: dict[str, list[Any]] = {}
    for pair in pairs:
        key, _, text = (part.strip() for part in pair.partition("="))
        words = [word.strip() for word in re.findall(r"\s*\[[^\]]*\]|[^,]+", text) if word.strip()]
        if key in lists or not (key and words) or len(set(words)) < len(words):
            raise CommbenchError(f"'{pair}' must be of the form FIELD=A,B,C, with each field and each value once.")
        lists[key] = [None if word.lower() == "none" else parse_pairs([f"value={word}"])["value"] for word in words]
    return lists
