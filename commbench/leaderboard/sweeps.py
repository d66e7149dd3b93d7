"""`sweep`: codecs over settings of an environment, into one tidy table."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from commbench.core.catalog import load_environment
from commbench.core.console import say
from commbench.core.errors import CommbenchError
from commbench.harness.records import Record, Submission
from commbench.leaderboard.formats import frame_of
from commbench.leaderboard.jobs import Job, SweepCase
from commbench.leaderboard.runners import Runner
from commbench.leaderboard.sweep_records import (
    RecordValidator,
    Scenario,
    compute_entry_hash,
    compute_scenario_hash,
    get_record_path,
)

_MOST_CASES = 10_000


def _label_environments(envs: Sequence[str]) -> dict[str, str]:
    """Label each environment by its id or, where two share one, by the name that the user gave."""
    ids = {env: load_environment(env).id for env in envs}
    id_counts = Counter(ids.values())
    return {env: env_id if id_counts[env_id] == 1 else env for env, env_id in ids.items()}


def scenarios(envs: Sequence[str], over: Mapping[str, Sequence[Any]], settings: Mapping[str, Any]) -> list[Scenario]:
    """Every combination. A mistake in any is reported before anything is scored."""
    if math.prod(map(len, [envs, *over.values()])) > _MOST_CASES:
        raise CommbenchError(f"That is past the limit of {_MOST_CASES:,} combinations.")
    for key in set(over) & set(settings):
        raise CommbenchError(f"'{key}' is given to both --over and --set.")
    env_labels = _label_environments(envs)
    found = []
    for env, *values in itertools.product(envs, *over.values()):
        chosen, fields = dict(zip(over, values, strict=True)), load_environment(env).fields
        # To a field of text, such as `fading`, the word none is a value.
        chosen |= {key: "none" for key, value in chosen.items() if value is None and isinstance(fields.get(key), str)}
        load_environment(env, {**settings, **chosen})
        labels = {key: str(value) if isinstance(value, list) else value for key, value in chosen.items()}
        labels = {key: "none" if value is None else value for key, value in labels.items()}
        named = {"env": env_labels[env]} if len(envs) > 1 or not over else {}
        found.append(
            Scenario(named | labels, str(Path(env).resolve()) if Path(env).is_file() else env, {**settings, **chosen})
        )
    return found


def entries_of(codecs: Sequence[str], weights: Sequence[str], options: Mapping[str, Any]) -> dict[str, Submission]:
    """By their labels. Several folders of weights for one codec are the rows of a train-by-test matrix."""
    if weights and len(codecs) not in (1, len(weights)):
        raise CommbenchError(
            "Give one --codec for several --weights, or a --weights for each codec, with - for its own."
        )
    entries = {}
    for codec, folder in itertools.zip_longest(
        list(codecs) * (len(weights) if len(codecs) == 1 and weights else 1), weights
    ):
        own = None if folder in (None, "-") else folder
        name = codec.rpartition(":")[2] + (f" ({own})" if own else "")
        entry = Submission(codec=codec, weights=own, options=dict(options)).resolved(Path.cwd())
        entries[codec + (f" ({own})" if own else "") if name in entries else name] = entry
    return entries


@dataclass(frozen=True)
class _Case:
    """One entry in one scenario."""

    entry_name: str
    scenario: Scenario
    record_path: Path

    def __str__(self) -> str:
        labels = ", ".join(f"{name} = {value}" for name, value in self.scenario.labels.items())
        return f"{self.entry_name} with {labels}"


class _SweepScorer:
    """Scores the cases of a sweep in jobs. A case that fails, or that ends its process, costs no other case."""

    def __init__(self, entries: Mapping[str, Submission], arguments: Mapping[str, Any], runner: Runner) -> None:
        self._entries = entries
        self._arguments = arguments
        self._runner = runner
        self._validators = {name: RecordValidator(entry, arguments) for name, entry in entries.items()}

    def is_current(self, case: _Case) -> bool:
        return self._validators[case.entry_name].is_current(case.scenario, case.record_path)

    def score(self, batches: Sequence[Sequence[_Case]]) -> dict[Path, str]:
        """Run a job for each batch of one entry's cases. Return the error of each case that failed, by its record."""
        errors: dict[Path, str] = {}
        retried_batches = []
        cases_by_path = {case.record_path: case for batch in batches for case in batch}
        with closing(self._runner.run([self._build_job(batch) for batch in batches])) as results:
            for job, result in results:
                errors |= result.case_errors
                if result.error and len(job.cases) == 1:
                    errors[job.cases[0].record_path] = result.error
                elif result.error:  # A process for each remaining case finds the one at fault.
                    job_cases = [cases_by_path[job_case.record_path] for job_case in job.cases]
                    retried_batches += [[case] for case in job_cases if not self.is_current(case)]
        return errors | self.score(retried_batches) if retried_batches else errors

    def _build_job(self, batch: Sequence[_Case]) -> Job:
        job_cases = [
            SweepCase(
                task_arguments=case.scenario.task_arguments,
                evaluate_arguments=dict(self._arguments),
                record_path=case.record_path,
            )
            for case in batch
        ]
        name = batch[0].entry_name
        return Job(env="the sweep", name=name, source=self._entries[name], cases=job_cases)


def _build_rows(case: _Case, record: Record) -> list[dict[str, Any]]:
    rows = []
    for run, record_row in zip(record.points, record.rows(), strict=True):
        row = {"codec": case.entry_name, **case.scenario.labels} | record_row
        # A record's column may merge two scenarios, as feedback_codec does for two files with one class name. The
        # operating point and the bandwidth ratio keep the record's number, where their label is a list or a fraction.
        for name, label in case.scenario.labels.items():
            if name not in run.scores:
                row[name] = label
        rows.append(row | {"codec": case.entry_name, "status": record.status, "transferred": run.is_transferred})
    return rows


def run_sweep(
    entries: Mapping[str, Submission],
    all_scenarios: Sequence[Scenario],
    arguments: Mapping[str, Any],
    output_directory: Path,
    runner: Runner,
) -> tuple[pd.DataFrame, list[Record], list[str]]:
    """Score each entry in each scenario, except where `output_directory` holds a record of the same content.

    Args:
        entries: The codecs, by their labels.
        all_scenarios: The environments to score them in.
        arguments: Keyword arguments of `evaluate`.
        output_directory: Where each record is saved as soon as it is made.
        runner: Runs the jobs. With a shard, only that shard's entries are scored.

    Returns:
        A row for each entry, scenario and point; the records behind them; and a message for each case that failed.
    """
    entry_hashes = {name: compute_entry_hash(entry) for name, entry in entries.items()}
    scenario_hashes = [compute_scenario_hash(scenario) for scenario in all_scenarios]
    cases = [
        _Case(name, scenario, get_record_path(output_directory, entry_hashes[name], scenario_hash, arguments))
        for name in entries
        for scenario, scenario_hash in zip(all_scenarios, scenario_hashes, strict=True)
    ]
    scorer = _SweepScorer(entries, arguments, runner)
    shard_names = runner.share(list(entries))
    shard_cases = [case for case in cases if case.entry_name in shard_names]
    pending_cases = [case for case in shard_cases if not scorer.is_current(case)]
    if len(pending_cases) < len(shard_cases):
        say(f"Resuming: {len(shard_cases) - len(pending_cases)} of {len(shard_cases)} scores are done.")
    batches = [list(batch) for _, batch in itertools.groupby(pending_cases, lambda case: case.entry_name)]
    errors = scorer.score(batches)

    rows = []
    records = []
    for case in cases:
        is_scored = case.record_path not in errors if case.entry_name in shard_names else scorer.is_current(case)
        if is_scored:
            records.append(Record.load(case.record_path))
            rows += _build_rows(case, records[-1])
    error_messages = [f"{case}: {errors[case.record_path]}" for case in cases if case.record_path in errors]
    return frame_of(rows), records, error_messages
