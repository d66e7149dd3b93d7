"""A codec instance of the user's: its options, its copies, and its weights file."""

import copy
import inspect
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from commbench.core.codec import Codec
from commbench.core.errors import CommbenchError
from commbench.core.provenance import WeightsNotes
from commbench.core.running import codec_code
from commbench.core.weights import read_weights, write_weights
from commbench.data.sketches import has_lost_sketches


def options_of(codec: Codec) -> dict[str, Any]:
    """What its constructor was given beside the spec and the budget."""
    arguments, keywords = codec._built_with
    names = list(inspect.signature(type(codec).__init__).parameters)[1:]
    own = names[: 1 if codec.point is None else 2]
    given = dict(zip(names, arguments, strict=False)) | keywords
    return {name: value for name, value in given.items() if name not in own}


def private_copy(codec: Codec, device: torch.device) -> Codec:
    """A separate instance in eval mode. What cannot be copied, such as a lock or a runtime's session, is shared."""
    modules = list(codec.modules())
    # deepcopy refuses tensors that are part of a graph, such as one that a loss left on its module.
    known: dict[int, Any] = {
        id(value): value.detach().clone()
        for module in modules
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    with codec_code("Copying the codec", codec):
        try:
            return copy.deepcopy(codec, dict(known)).to(device).eval()
        except Exception:
            known |= {id(module): object.__new__(type(module)) for module in modules}
        for module in modules:
            for name, value in vars(module).items():
                with suppress(Exception):
                    value, known = copy.deepcopy(value, trial := dict(known)), trial
                vars(known[id(module)])[name] = value
        duplicate: Codec = known[id(codec)]
        return duplicate.to(device).eval()


def save_weights(codec: Codec, folder: str | Path, *, replace: bool = False) -> Path:
    """Write the weights of a codec that you trained yourself, and return the folder to pass as `weights`.

    It replaces a file that it wrote before, and with `replace` any other.
    """
    if not isinstance(codec, Codec):
        raise CommbenchError(f"save_weights takes a commbench codec, not {type(codec).__name__}.")
    if codec.defines("load_weights"):
        raise CommbenchError(f"{type(codec).__name__} has its own load_weights, so save what that method reads.")
    options, folder = options_of(codec), Path(folder).expanduser()
    try:
        json.dumps(options)
    except TypeError as error:
        raise CommbenchError(f"The codec's options must be plain values, to be saved with it: {error}.") from error
    path = folder / codec.weights_file(codec.point)
    if path.exists() and not replace and read_weights(path)[1].training:
        raise CommbenchError(f"{path} is from `commbench train`. Choose another folder, or pass replace=True.")
    # Further training does not make weights forget the samples that they have met.
    before = codec.provenance and codec.provenance.notes
    kept = {name: getattr(before, name) for name in ("sketches", "scale", "modalities", "ports")} if before else {}
    kept["has_missing_sketches"] = bool(before and has_lost_sketches(before))
    notes = WeightsNotes(codec_class=type(codec).__name__, options=options, training=None, **kept)
    write_weights(path, codec.state_dict(), notes, "float32")
    return folder
