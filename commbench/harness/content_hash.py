"""The content hash that identifies a codec, for sweeps, seed grouping and staleness."""

import os
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from commbench.core.codec import Codec
from commbench.core.file_hashes import compute_path_hash, hash_if_present
from commbench.core.parsing import digest
from commbench.core.provenance import ContentHash
from commbench.harness.source_files import compute_source_hash


def _describe_option(value: Any) -> Any:
    """Return an option as JSON can hold it, with the content of each file or directory that it names."""
    if isinstance(value, Mapping):
        return {str(key): _describe_option(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_describe_option(item) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    if not isinstance(value, str | Path):
        return repr(value)
    text = str(value)
    # os.path, unlike pathlib, accepts text that cannot be a path, such as a very long string.
    path_name = os.path.expanduser(text)  # noqa: PTH111
    is_separator = not any(map(str.isalnum, text))
    if is_separator or not (os.path.isfile(path_name) or os.path.isdir(path_name)):  # noqa: PTH112, PTH113
        return text
    return [text, compute_path_hash(Path(path_name))]


def compute_content_hash(
    codec: Codec,
    options: Mapping[str, Any],
    weights_path: Path | None,
    weights_fingerprint: str | None,
    entry_module: ModuleType | None = None,
) -> ContentHash:
    """Hash everything that decides what a loaded codec computes.

    Args:
        codec: The instance. Codecs that it holds as submodules, from `load_codec`, are included.
        options: The options that it was built with.
        weights_path: The file or directory that its weights were loaded from, if any.
        weights_fingerprint: The hash of its state dict, which covers weights that it read from anywhere else.
        entry_module: The module that its locator names, if it was loaded by one.
    """
    inner_hashes = [
        module.provenance.content_hash
        for module in codec.modules()
        if module is not codec and isinstance(module, Codec) and module.provenance and module.provenance.content_hash
    ]
    source_hashes = [compute_source_hash(codec, entry_module), *(inner.source for inner in inner_hashes)]
    file_hash = hash_if_present(weights_path)
    return ContentHash(
        source=None if None in source_hashes else digest(source_hashes),
        options=digest([_describe_option(options), *(inner.options for inner in inner_hashes)]),
        weights=digest([file_hash, weights_fingerprint, *(inner.weights for inner in inner_hashes)]),
    )
