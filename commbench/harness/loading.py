"""Codec instances with their weights, for the operating points that were asked for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from commbench.core.catalog import changed_fields, describe_environment, standard_id
from commbench.core.codec import Codec
from commbench.core.console import say
from commbench.core.devices import CPU, resolve_device, seeded
from commbench.core.environment import Environment
from commbench.core.errors import CommbenchError
from commbench.core.processes import command_line
from commbench.core.provenance import Provenance, WeightsNotes
from commbench.core.running import codec_code
from commbench.core.task import Task
from commbench.core.tensor_files import has_notes
from commbench.core.weights import load_state, read_weights, weights_fingerprint
from commbench.harness.content_hash import compute_content_hash
from commbench.harness.discovery import FoundCodec, find_codec
from commbench.harness.ends import require_alike
from commbench.harness.instances import options_of
from commbench.harness.remote import fetched_weights, is_url
from commbench.harness.tasks import TaskLike, load_task

CodecLike = str | type[Codec] | Codec
Points = float | Iterable[float] | None


def requested_points(task: Task, **given: Points) -> list[float]:
    """The points that a caller named, such as `bits=[36, 144]`, checked and ascending."""
    points: set[float] = set()
    for name, value in given.items():
        values = [] if value is None else list(value) if isinstance(value, Iterable) else [value]
        if values and name != task.environment.axis.name:
            wrong, right = (f"--{key.replace('_', '-')}" for key in (name, task.environment.axis.name))
            raise CommbenchError(f"{wrong} does not apply to {task.environment.id}. Its points are {right}.")
        points.update(task.environment.check_point(point) for point in values)
    return sorted(points)


def _listed(points: Iterable[float]) -> str:
    return ", ".join(f"{point:g}" for point in points)


def _check_kind(codec: type[Codec], name: str, task: Task) -> None:
    if not issubclass(codec, (task.codec_type, *task.part_codec_types)):
        raise CommbenchError(
            f"{name} cannot run on {task.environment.id}, which takes a commbench.{task.codec_type.__name__}. "
            "`commbench list` shows each codec's environments."
        )


class Loader:
    """Builds one codec class for one task."""

    def __init__(
        self,
        codec: str | type[Codec],
        task: Task,
        weights: str | Path | None = None,
        options: Mapping[str, Any] | None = None,
        transfer: bool = False,
    ) -> None:
        entry = find_codec(codec)
        fitting = (kind for kind in (entry.codec, *entry.codec.counterparts) if issubclass(kind, task.codec_type))
        self.found: FoundCodec = replace(entry, codec=next(fitting, entry.codec))
        self.task = task
        self.options, self.transfer = dict(options or {}), transfer
        _check_kind(self.found.codec, self.found.name, task)
        self.plan = self.found.recipe.plan(task.environment)
        lender = self.plan.weights_from or task.lender(self.found.codec)
        self._lender = standard_id(lender) if lender else None
        # A recipe may run another board's weights with other options, such as a shorter search.
        self._borrowed_options = self.plan.options if self.plan.weights_from and weights is None else {}
        shipped = self.shipped_folder(self._lender or task.environment.base)
        # A codec with none of these methods may still have weights, from `save_weights`.
        self.learned = (
            self.found.codec.defines("loss", "fit", "load_weights") or weights is not None or shipped.is_dir()
        )
        self._weights = (self.plan.weights_url or shipped) if weights is None else weights
        if weights is not None and not is_url(weights) and self.weights.is_file():
            raise CommbenchError(f"--weights takes the folder, {self.weights.parent}, not a file in it.")

    @cached_property
    def weights(self) -> Path:
        return fetched_weights(str(self._weights)) if is_url(self._weights) else Path(self._weights).expanduser()

    def shipped_folder(self, env_id: str) -> Path:
        return (self.found.folder or Path()) / "weights" / env_id

    def _file(self, point: float) -> Path:
        return self.weights / self.found.codec.weights_file(self.task.codec_point(self.found.codec, point))

    def supported(self, requested: list[float]) -> list[float]:
        """The requested points, or else the official ones that the codec supports."""
        codec, task = self.found.codec, self.task
        spec = task.spec_for(codec)
        own = {point: task.codec_point(codec, point) for point in (*task.environment.points, *requested)}
        with codec_code("supports", codec):
            official = [point for point in task.environment.points if codec.supports(spec, own[point])]
            official = codec.points_for(spec, official, self.options)
            refused = [point for point in requested if not codec.supports(spec, own[point])]
        if refused or not (requested or official):
            raise CommbenchError(
                f"{self.found.name} does not support {task.environment.axis.name} = "
                f"{_listed(refused or task.environment.points)} on {task.environment.id}. "
                f"Official points that it supports: {_listed(official) or 'none'}."
            )
        return requested or official

    def ready(self, requested: list[float]) -> list[float]:
        """The requested points, or else the supported ones that have weights."""
        points = self.supported(requested)
        missing = [point for point in points if not self._has_weights(point)]
        if missing and (requested or missing == points):
            raise self._no_weights(missing[-1])
        if missing:
            say(f"Skipping {self.task.environment.axis.name} = {_listed(missing)}. {self._no_weights(missing[-1])}")
        return [point for point in points if point not in missing]

    def untrained(self, point: float, options: Mapping[str, Any], seed: int = 0) -> Codec:
        # Seeded, so that a codec which draws constants builds the same at both ends of the link.
        with seeded(seed), codec_code(f"Building {self.found.name}", self.found.codec):
            return self.task.build(self.found.codec, point, options)

    def load(self, point: float, seed: int = 0) -> Codec:
        notes = self._notes(point)
        options = (notes.options | self._borrowed_options if notes else self.plan.options) | self.options
        codec = self.untrained(point, options, seed)
        if self.learned:
            with seeded(seed), codec_code("load_weights", codec):
                codec.load_weights(self.weights)
        fingerprint = weights_fingerprint(codec)
        codec.provenance = Provenance(
            name=self.found.name,
            base=self.task.environment.base,
            options=options,
            notes=notes,
            weights_fingerprint=fingerprint,
            content_hash=compute_content_hash(
                codec, options, self._get_weights_path(point), fingerprint, self.found.entry_module
            ),
            is_transferred=self._is_transferred(notes),
        )
        return codec.eval()

    def _get_weights_path(self, point: float) -> Path | None:
        """Return the point's weights file, or the whole directory for a codec that loads its weights itself."""
        if not self.learned:
            return None
        return self.weights if self.found.codec.defines("load_weights") else self._file(point)

    def _is_transferred(self, notes: WeightsNotes | None) -> bool:
        if notes is None or notes.training is None:
            return False
        is_borrowed = (notes.training.base or "") == self._lender
        return not (is_borrowed or notes.training.suits(self.task.environment))

    def _notes(self, point: float) -> WeightsNotes | None:
        """Those of the point's weights file, if it suits the task."""
        codec, environment = self.found.codec, self.task.environment
        path = self._file(point) if self.learned else None
        # A codec's own load_weights may read what `train` wrote, and the notes still say what that was trained on.
        if path is None or (codec.defines("load_weights") and not has_notes(path)):
            return None
        _, notes = read_weights(path)
        if notes.codec_class not in [parent.__name__ for parent in codec.__mro__]:
            return notes.model_copy(update={"options": self.plan.options})
        self.task.suited_to(notes)
        training = notes.training
        if training and not self.transfer and self._is_transferred(notes):
            raise _other_environment(f"The weights in {self.weights} were trained on {training.env_label}", environment)
        return notes

    def by_point(self, requested: list[float]) -> dict[float, Codec]:
        """An instance for each point that is `ready`. Points that one instance serves share it."""
        points = self.ready(requested)
        first = self.load(points[0])
        codecs = {point: first if first.point is None or point == points[0] else self.load(point) for point in points}
        if not self.learned and any(parameter.requires_grad for parameter in first.parameters()):
            say(f"{self.found.name} has parameters but no weights were named, so they are as it built them.")
        trainings = [codec.provenance.training for codec in codecs.values() if codec.provenance]
        for steps in {training.steps for training in trainings if training and not training.finished}:
            say(f"These weights are from a run that stopped early, at step {steps:,}. See train --resume.")
        return codecs

    def _has_weights(self, point: float) -> bool:
        if self.found.codec.defines("load_weights"):
            return self.weights.is_dir()
        return not self.learned or self._file(point).is_file()

    def _no_weights(self, point: float) -> CommbenchError:
        name, codec, environment = self.found.name, self.found.codec, self.task.environment
        if not codec.defines("loss", "fit"):
            return CommbenchError(f"{name} has no weights in {self.weights}. Name their folder with --weights.")
        out = f"runs/{re.sub(r'[^A-Za-z0-9_-]', '_', name)}"
        command = [
            "train",
            "--codec",
            self.found.locator,
            *(("--env", lender) if (lender := self.task.lender(codec)) else environment.arguments),
        ]
        command += [] if codec.one_model else ["--bits", f"{self.task.codec_point(codec, point)}"]
        command += [part for key, value in self.options.items() for part in ("--option", f"{key}={value}")]
        own_data = " Add --data with your training set, or it trains on the environment's." if self.task.data else ""
        return CommbenchError(
            f"{name} has no weights for {self.task.environment.axis.name} = {point:g} in {self.weights}. "
            f"Train it, and then pass --weights {out}.{own_data}\n  {command_line(*command, '--out', out)}"
        )


def _other_environment(origin: str, environment: Environment) -> CommbenchError:
    here = describe_environment(environment.id, changed_fields(environment))
    parts = "".join(
        f" See also --set {field}=true." for field in environment.entry_fields if environment.fields[field] is False
    )
    return CommbenchError(
        f"{origin}, and this is {here}. To score them here on purpose, add --transfer (transfer=True in Python).{parts}"
    )


def check_instance(codec: Codec, task: Task, transfer: bool) -> None:
    _check_kind(type(codec), type(codec).__name__, task)
    if codec.spec not in (task.spec, task.spec_for(type(codec))):
        raise CommbenchError(f"The codec was built for {codec.spec}, but this task is {task.spec}.")
    origin, environment = codec.provenance or Provenance(name=""), task.environment
    homes = (environment.base, task.lender(type(codec)))
    if origin.training and not (transfer or origin.base in homes or origin.training.suits(environment)):
        raise _other_environment(f"The codec's weights were loaded for {origin.base}", environment)


def instances_by_point(codec: Codec, task: Task, requested: list[float]) -> dict[float, Codec]:
    """With `one_model`, an instance's weights serve every budget, each in an instance of its own."""
    if codec.point is None:
        return dict.fromkeys(requested or task.environment.points, codec)
    shares = task.shares(codec.spec)
    own = next(
        (point for point in (*requested, *task.environment.points) if point // shares == codec.point),
        codec.point * shares,
    )
    if not codec.one_model:
        if requested not in ([], [own]):
            raise CommbenchError(f"The codec was built for {task.environment.axis.name} = {own}, and no other.")
        return {own: codec}
    loader, options = Loader(type(codec), task), options_of(codec)

    def at(point: float) -> Codec:
        sibling = loader.untrained(point, options)
        with codec_code("load_state_dict", codec):
            load_state(sibling, codec.state_dict())
        sibling.provenance = codec.provenance
        return sibling

    points = loader.supported(requested) if requested or own in task.environment.points else [own]
    if points != [own]:
        require_alike(task, codec, at(own), own, CPU)
    return {point: codec if point == own else at(point) for point in points}


def load_codec(
    codec: CodecLike,
    task: TaskLike,
    bits: int | None = None,
    *,
    weights: str | Path | None = None,
    device: str | torch.device = "cpu",
    options: Mapping[str, Any] | None = None,
    transfer: bool = False,
    **more_options: Any,
) -> Codec:
    """A codec in eval mode, with its weights. `bits` defaults to the largest budget that it has.

    Options, as a mapping or as keywords, go to the codec's constructor. `transfer` allows weights that were
    trained on another environment.
    """
    task = load_task(task)
    requested = requested_points(task, bits=bits)
    options = {**(options or {}), **more_options}
    if not isinstance(codec, Codec):
        loader = Loader(codec, task, weights, options, transfer)
        (loaded,) = loader.by_point(loader.ready(requested)[-1:]).values()
    elif weights is not None or options:
        raise CommbenchError("Weights and options apply to a codec's name or class, not to an instance.")
    else:
        check_instance(codec, task, transfer)
        loaded = instances_by_point(codec, task, requested)[requested[0]] if requested else codec
    return loaded.to(resolve_device(device))
