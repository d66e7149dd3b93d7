"""What a job is, and what a worker does with it. Jobs and their results travel as JSON."""

import base64
from pathlib import Path
from typing import Any

import safetensors.numpy

from commbench.core.errors import CommbenchError
from commbench.core.parsing import Schema
from commbench.harness.records import Submission


class SweepCase(Schema):
    task_arguments: dict[str, Any]
    evaluate_arguments: dict[str, Any]
    record_path: Path


class Job(Schema):
    env: str
    name: str
    source: Submission
    device: str | None = None
    threads: int = 1
    """Fixed, because the count can move a result's last bits."""
    train: dict[str, Any] | None = None
    """Arguments of `commbench.train`. Without them, the job scores."""
    cases: list[SweepCase] = []
    """For a sweep, in place of an official run."""

    def __str__(self) -> str:
        return f"{self.name} on {self.env}"


class Result(Schema):
    error: str | None = None
    case_errors: dict[Path, str] = {}
    """The error of each of a sweep's cases that failed, by its `record_path`."""
    record: dict[str, Any] | None = None
    per_sample: str = ""
    """A safetensors file, in base 64."""


def _score_sweep_cases(job: Job) -> Result:
    from commbench.harness.evaluation import evaluate
    from commbench.harness.tasks import load_task

    entry = job.source
    entry_arguments: dict[str, Any] = {"weights": entry.weights, "options": entry.options, "device": job.device}
    case_errors = {}
    for case in job.cases:
        try:
            task = load_task(**case.task_arguments)
            record = evaluate(entry.codec, task, transfer=True, **entry_arguments, **case.evaluate_arguments)
            record.save(case.record_path)
        except (CommbenchError, OSError) as error:
            case_errors[case.record_path] = str(error)
    return Result(case_errors=case_errors)


def _perform(job: Job) -> Result:
    import torch

    from commbench.harness.training.trainer import train
    from commbench.leaderboard.scoring import open_source, score_entry

    torch.set_num_threads(job.threads)
    if job.train is not None:
        train(job.source.codec, job.env, resume=True, device=job.device, **job.train)
        return Result()
    if job.cases:
        return _score_sweep_cases(job)
    record = score_entry(open_source(job.env, job.source), job.source, job.device)
    values = base64.b64encode(safetensors.numpy.save(record.sample_values())).decode()
    return Result(record=record.model_dump(mode="json"), per_sample=values)


def perform(job_json: str) -> str:
    try:
        result = _perform(Job.model_validate_json(job_json))
    except (CommbenchError, OSError) as error:
        result = Result(error=str(error))
    return result.model_dump_json()


def perform_in_folder(name: str) -> None:
    (Path(name) / "result").write_bytes(perform((Path(name) / "job").read_bytes().decode()).encode())
