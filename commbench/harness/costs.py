"""What a codec costs: parameters, bytes, the operations that really run, and time. An unknown cost is None."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode

from commbench.core.codec import Codec, Reference
from commbench.core.devices import CPU
from commbench.core.running import inside_codec
from commbench.core.splits import default_batch_size
from commbench.core.task import Task
from commbench.core.tensor_files import Tensors
from commbench.harness import origin
from commbench.harness.ends import Ends
from commbench.harness.model_size import measure_model_size
from commbench.harness.records import Costs, Timing
from commbench.harness.torch_operators import find_formula, get_omission_label

_OUTSIDE = "work outside torch"
_UNATTRIBUTED = "work that the task runs outside codec_code"
_TIMED_SAMPLES, _TIMED_FOR_S = 32, 0.05


@dataclass(frozen=True)
class MacCount:
    """Multiply-accumulates, and the labels of the operators that they leave out."""

    macs: int = 0
    omitted: frozenset[str] = frozenset()

    def __add__(self, other: "MacCount") -> "MacCount":
        return MacCount(self.macs + other.macs, self.omitted | other.omitted)


class MacCounter(TorchDispatchMode):
    """Counts matrix products, convolutions, attention and recurrent layers. A complex product is four real ones.

    An operator that has no formula and is not known to be free of multiply-accumulates is named in `uncounted`.
    Operators that run while `should_count` returns False are left out, and only add to `skipped_macs`.
    """

    def __init__(self, should_count: Callable[[], bool] = lambda: True) -> None:
        super().__init__()
        self._should_count = should_count
        self.macs = 0
        self.skipped_macs = 0
        self.operator_count = 0
        self.uncounted = set[str]()
        self.has_external_count = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # The default imports the compiler, which takes longer than scoring does.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.is_inference_mode_enabled():  # `linear` and its like then arrive whole.
            with self:
                if (output := func.decompose(*args, **(kwargs or {}))) is not NotImplemented:
                    return output
        output = func(*args, **(kwargs or {}))
        formula = find_formula(func)
        macs = formula(args, output) if formula else 0
        if not self._should_count():
            self.skipped_macs += macs
            return output
        self.operator_count += 1
        self.macs += macs
        if formula is None:
            self.uncounted.add(get_omission_label(func))
        return output


class _Exits(TorchFunctionMode):
    """Notices a codec handing values to another library."""

    seen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen |= inside_codec() and getattr(func, "__name__", "") in ("numpy", "__array__", "__dlpack__")
        return func(*args, **(kwargs or {}))


def add_macs(count_macs: Callable[[], MacCount]) -> None:
    """Report a run of a model outside torch. `count_macs` is called only while a count is being taken."""
    counter = _get_current_dispatch_mode()
    if isinstance(counter, MacCounter):
        count = count_macs()
        counter.macs += count.macs
        counter.uncounted |= count.omitted
        counter.has_external_count = True


@contextmanager
def _counting() -> Iterator[MacCounter]:
    fused_attention = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # It would hide a whole layer in one operation.
    try:
        with _Exits() as exits, MacCounter(inside_codec) as counter:
            yield counter
    finally:
        torch.backends.mha.set_fastpath_enabled(fused_attention)
    if exits.seen and not counter.has_external_count:
        counter.uncounted.add(_OUTSIDE)
    # A task that calls a codec without `codec_code` leaves no way to tell the codec's products from the link's.
    if counter.skipped_macs and not counter.operator_count:
        counter.uncounted.add(_UNATTRIBUTED)


def _get_known_macs(counter: MacCounter) -> int | None:
    """Return None instead of 0 for an end whose work the counter could not see."""
    is_hidden = bool(counter.uncounted & {_OUTSIDE, _UNATTRIBUTED})
    return None if is_hidden and not counter.macs else counter.macs


def _milliseconds(call: Callable[[], object]) -> float:
    """Of processor time, which other programs on the machine hardly move."""
    calls, started = 0, time.process_time()
    while (spent := time.process_time() - started) < _TIMED_FOR_S:
        call()
        calls += 1
    return 1e3 * spent / calls


def _timing(ends: Ends, batch: Tensors) -> Timing:
    task, count, threads = ends.task, len(batch["source"]), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        message, _, _ = ends.cross(batch)
        encode_ms = _milliseconds(lambda: task.send(ends.encoder, batch)) / count
        decode_ms = _milliseconds(lambda: task.receive(ends.decoder, message)) / count
    finally:
        torch.set_num_threads(threads)
    return Timing(encode_ms=encode_ms, decode_ms=decode_ms, processor=origin.processor())


@torch.no_grad()
def measure_costs(task: Task, codec: Codec, point: float, split: str, timed: bool, ends: Ends | None = None) -> Costs:
    """Measure a codec's costs for one sample on the CPU, with those of any codec inside the link.

    Only operators that run in the codec's own code are counted. Passing the codec's `ends` avoids copying it.
    """
    size = measure_model_size(codec)
    parameters = size.parameter_count if size else None
    model_bytes = size.byte_count if size else None
    if isinstance(codec, Reference):
        return Costs(parameters=parameters, model_bytes=model_bytes)
    ends = ends if ends and ends.device == CPU else Ends(task, codec, CPU)
    sample = task.at_point(task.batch(split, torch.arange(1)), point)
    ends.cross(sample)  # What a codec sets up on its first call is no cost of a sample.
    with _counting() as encoder:
        message, _ = task.send(ends.encoder, sample)
    with _counting() as decoder:
        task.receive(ends.decoder, message)
    uncounted = encoder.uncounted | decoder.uncounted
    # `train` makes sure that the state dict is the whole model. Of any other, there may be more elsewhere.
    loaded, trained = codec.defines("load_weights"), codec.defines("loss", "fit")
    if (_OUTSIDE in uncounted and (loaded or not trained)) or (loaded and not parameters):
        parameters = model_bytes = None
    rows = torch.arange(min(_TIMED_SAMPLES, task.size(split), default_batch_size(task, split)))
    timing = _timing(ends, task.at_point(task.batch(split, rows), point)) if timed else None
    costs = Costs(
        parameters=parameters,
        model_bytes=model_bytes,
        encoder_macs=_get_known_macs(encoder),
        decoder_macs=_get_known_macs(decoder),
        macs_omit=sorted(uncounted),
        timing=timing,
    )
    for loader, inner_point in task.inner_codecs:
        costs += measure_costs(loader.task, loader.load(inner_point), inner_point, split, timed)
    return costs
