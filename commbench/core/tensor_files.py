"""Safetensors files with a format version and a checksum: weights, checkpoints and cached draws."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from commbench.core.errors import CommbenchError
from commbench.core.files import write_bytes

FORMAT = 3
"""Version 1's checksum covers the tensors, and later versions' the notes too. Version 3 adds fields to the notes."""
Tensors = dict[str, Tensor]


class DamagedFile(CommbenchError):
    """A file that is truncated, corrupt, or was not written by commbench."""


def raw_bytes(tensor: Tensor) -> memoryview:
    flat = tensor.detach().cpu().resolve_conj().reshape(-1).contiguous()
    return flat.view(torch.uint8).numpy().data if flat.numel() else memoryview(b"")


def _checksum(tensors: Mapping[str, Tensor], notes: object = None) -> int:
    checksum = 0 if notes is None else zlib.crc32(json.dumps(notes, sort_keys=True).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(raw_bytes(tensors[name]), checksum)
    return checksum


def save_tensors(path: Path, tensors: Mapping[str, Tensor], notes: Mapping[str, Any] | None = None) -> None:
    """Write `tensors`, and `notes` as JSON. Complex tensors are stored as pairs of reals."""
    complex_names = sorted(name for name, tensor in tensors.items() if tensor.is_complex())
    stored = {name: tensor.detach().cpu().resolve_conj() for name, tensor in tensors.items()}
    stored |= {name: torch.view_as_real(stored[name]) for name in complex_names}
    # The copy also unties shared weights, which safetensors refuses.
    stored = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in stored.items()}
    notes = json.loads(json.dumps(notes or {}))
    header = {"format": FORMAT, "crc32": _checksum(stored, notes), "complex": complex_names, "notes": notes}
    write_bytes(path, safetensors.torch.save(stored, {"commbench": json.dumps(header, sort_keys=True)}))


def load_tensors(path: Path) -> tuple[Tensors, dict[str, Any]]:
    """Read the tensors and notes that `save_tensors` wrote."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["commbench"])
            # Copies, so that no mapping holds the file open while another run replaces it.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        version, checksum, complex_names, notes = (header[key] for key in ("format", "crc32", "complex", "notes"))
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise DamagedFile(f"{path} is truncated, corrupt or not a commbench file ({error}).") from error
    if version not in range(1, FORMAT + 1):
        raise DamagedFile(f"{path} has format {version}, and this commbench reads up to {FORMAT}. Upgrade it.")
    if checksum != _checksum(tensors, notes if version > 1 else None) or not set(complex_names) <= set(tensors):
        raise DamagedFile(f"{path} is corrupt: its checksum does not match its content.")
    return tensors | {name: torch.view_as_complex(tensors[name]) for name in complex_names}, notes


def has_notes(path: Path) -> bool:
    """Whether commbench wrote the file."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return "commbench" in (file.metadata() or {})
    except (OSError, safetensors.SafetensorError):
        return False
