"""Decoding in a process that has seen nothing but the messages."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path

import torch
from pydantic import TypeAdapter
from torch import Tensor

from commbench.core.catalog import restore_environment
from commbench.core.devices import full_precision, keep_freed_memory, seeded, to_device
from commbench.core.errors import CommbenchError, RuleViolation
from commbench.core.processes import last_line, python_calling
from commbench.core.tensor_files import Tensors, load_tensors, save_tensors
from commbench.harness.ends import Decoder
from commbench.harness.loading import Loader
from commbench.harness.tasks import load_task

_DONE = b"decoded\n"


def shared_state(symptom: str) -> RuleViolation:
    return RuleViolation(
        3,
        f"the decoder needs more than what was sent: {symptom}. Look for shared state (a global, a class "
        "attribute or a file that encode writes) and for random draws.",
    )


@contextmanager
def fresh_decoder(loader: Loader, device: torch.device) -> Iterator[Decoder]:
    """One process serves every call. Tensors go through files, and a line each way says that they are there."""
    job = {
        "codec": loader.found.portable_locator,
        "environment": loader.task.environment.model_dump(mode="json"),
        "spec": asdict(loader.task.spec),
        "weights": str(loader.weights.resolve()) if loader.learned else None,
        "options": loader.options,
        "device": str(device),
    }
    with tempfile.TemporaryDirectory() as name, (Path(name) / "log").open("wb") as log:
        folder, pipe = Path(name), subprocess.PIPE
        save_tensors(folder / "job", {}, job)
        with subprocess.Popen(python_calling(serve, name), bufsize=0, stdin=pipe, stdout=pipe, stderr=log) as process:

            def decode(point: float, message: Tensors) -> Tensor:
                assert process.stdin and process.stdout
                save_tensors(folder / "message", message, {"point": point})
                with suppress(OSError):
                    process.stdin.write(b"\n")
                while (line := process.stdout.readline()) and not line.endswith(_DONE):
                    pass  # Something that an import printed.
                if not line:
                    status, reason = process.wait(), last_line(folder / "log")
                    raise CommbenchError(f"The fresh process failed with status {status}: {reason}")
                outputs, notes = load_tensors(folder / "result")
                if notes.get("rule") == 8:
                    raise RuleViolation(8, notes["error"])
                if "error" in notes:
                    raise shared_state(f"in a fresh process, {notes['error']}")
                return outputs["reconstruction"].to(device)

            try:
                yield decode
            finally:
                process.kill()


@torch.no_grad()
@full_precision()
def serve(folder_name: str) -> None:
    folder = Path(folder_name)
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # What the codec prints goes to the log.
    _, job = load_tensors(folder / "job")
    device = torch.device(job["device"])
    task = load_task(restore_environment(job["environment"]))
    task.spec = TypeAdapter(type(task.spec)).validate_python(job["spec"])  # The user's data may have changed it.
    loader = cache(lambda: Loader(job["codec"], task, job["weights"], job["options"], transfer=True))
    codec_at = cache(lambda point: loader().load(point).to(device))
    keep_freed_memory()
    with seeded(1, device):
        for _ in sys.stdin.buffer:
            message, notes = load_tensors(folder / "message")
            try:
                codec = codec_at(notes["point"])
                save_tensors(folder / "result", {"reconstruction": task.receive(codec, to_device(message, device))})
            except RuleViolation as error:
                save_tensors(folder / "result", {}, {"error": error.detail, "rule": error.rule})
            except CommbenchError as error:
                save_tensors(folder / "result", {}, {"error": str(error)})
            replies.write(_DONE)
