"""An entry's official run, and whether its record still stands."""

from pathlib import Path

import numpy as np

from commbench.core.codec import Codec, Reference
from commbench.core.devices import resolve_device
from commbench.core.errors import CommbenchError
from commbench.core.provenance import ContentHash
from commbench.core.registry import unversioned
from commbench.harness import origin
from commbench.harness.checks import check_codecs, quick_count
from commbench.harness.ends import ONE_TIE_IN
from commbench.harness.evaluation import first_scores, score
from commbench.harness.fresh_process import fresh_decoder
from commbench.harness.leaks import require_no_better_on_test, require_trained, require_unseen
from commbench.harness.loading import Loader
from commbench.harness.plugins import registered
from commbench.harness.records import Record, Submission
from commbench.harness.tasks import load_task
from commbench.leaderboard.store import read_record

# Another kind of processor rounds differently, which tips far more ties in a long search than a rerun does.
_ONE_TIE_ELSEWHERE_IN = 4


def open_source(env_id: str, source: Submission) -> Loader:
    task = load_task(env_id, settings=source.settings)
    if not task.environment.standard:
        allowed = ", ".join(task.environment.entry_fields) or "nothing"
        raise CommbenchError(f"A board's environment is fixed. On {env_id}, an entry may set {allowed}.")
    return Loader(source.codec, task, source.weights, source.options, source.transfer)


def declared_points(loader: Loader, source: Submission) -> list[float]:
    """What a recipe promises of its own weights; of other weights, the official points that they cover."""
    if source.weights or source.options or not loader.found.recipe.lists(loader.task.environment.id):
        return loader.ready([])
    return [point for point in loader.supported([]) if point in (loader.plan.bits or [point])]


def _require_eligible(loader: Loader, codecs: dict[float, Codec]) -> None:
    for point, codec in {codec: (point, codec) for point, codec in codecs.items()}.values():
        assert codec.provenance
        if (training := codec.provenance.training) and not training.finished:
            raise CommbenchError(
                f"The weights of {loader.found.name} are from a run that stopped early. See train --resume."
            )
        require_trained(loader, point, codec)
    require_unseen(loader.task, codecs.values())
    for inner, point in loader.task.inner_codecs:
        _require_eligible(inner, inner.by_point([point]))


def score_entry(loader: Loader, source: Submission, device: str | None = None) -> Record:
    """Every ranked row comes this way: checked, and then scored with its decoder in a fresh process."""
    task, where = loader.task, resolve_device(device)
    if fault := task.test_set_fault():
        raise CommbenchError(f"A run on {unversioned(task.environment.id)} would be unofficial here: {fault}.")
    codecs = loader.by_point(declared_points(loader, source))
    if issubclass(loader.found.codec, Reference):
        return score(task, codecs, where)
    _require_eligible(loader, codecs)
    with fresh_decoder(loader, where) as decode:
        check_codecs(task, codecs, decode, where)
        record = score(task, codecs, where, decode)
    require_no_better_on_test(task, codecs, record, where)
    record.checked = True
    return record


def _require_same_content(stored: ContentHash | None, current: ContentHash | None, source: Submission) -> None:
    """Raise if the codec's content differs from the record's. A record of schema version 1 or 2 has no hash."""
    if stored is None or current is None:
        return
    if stored.weights != current.weights:
        raise CommbenchError("its weights files have changed")
    if stored.options != current.options:
        raise CommbenchError("its options, or the files that they name, have changed")
    # A registered codec's source changes with each release of its package, so its first samples decide.
    if stored.source != current.source and source.codec not in registered():
        raise CommbenchError("its source files have changed")


def require_current(path: Path, env_id: str, source: Submission, device: str | None) -> None:
    """Raise, with the reason, unless the record has every declared point and its first samples score as they did."""
    record = read_record(path, env_id)
    if record.checksum is None or not record.points[0].per_sample:
        raise CommbenchError("its record has no checksum, so an edit cannot be ruled out")
    if record.status == "measured" and not record.checked:
        raise CommbenchError("it has not passed the checks, which only `submit` and `leaderboard --rerun` make")
    loader, metric = open_source(env_id, source), record.ranking_metric
    task, stored = loader.task, {point[record.point_name]: point for point in record.points}
    if missing := [point for point in declared_points(loader, source) if point not in stored]:
        raise CommbenchError(f"its record lacks the declared point {record.point_name} = {missing[0]:g}")
    codecs = loader.by_point(list(stored))
    for point, codec in codecs.items():
        assert codec.provenance
        if codec.provenance.weights_fingerprint != stored[point].weights_fingerprint:
            raise CommbenchError(f"its weights for {record.point_name} = {point:g} have changed")
        if task.describe_codec(codec) != record.traits:
            raise CommbenchError(f"it was scored as {record.traits}, and is now {task.describe_codec(codec)}")
    count, where = quick_count(task), resolve_device(device)
    for point, today in first_scores(task, codecs, count, where).items():
        timing = stored[point].timing
        elsewhere = where.type != "cpu" or bool(timing and timing.processor != origin.processor())
        changes = metric.convert(today) - metric.convert(stored[point].per_sample[metric.quantity][:count])
        moved, mean_holds = int(np.sum(abs(changes) > metric.tolerance)), abs(changes.mean()) <= metric.tolerance
        if moved > count // (_ONE_TIE_ELSEWHERE_IN if elsewhere and mean_holds else ONE_TIE_IN):
            place = f"{record.point_name} = {point:g}"
            raise CommbenchError(f"{moved} of its first {count} samples at {place} now score differently")
    for point, codec in codecs.items():
        assert codec.provenance
        _require_same_content(stored[point].content_hash, codec.provenance.content_hash, source)
