"""Where jobs run. A job that fails, or takes its process down, costs no other job."""

import os
import tempfile
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from commbench.core.console import say
from commbench.core.errors import CommbenchError, missing_extra
from commbench.leaderboard.job_process import JobProcess
from commbench.leaderboard.jobs import Job, Result

_MOST_BY_DEFAULT = 8
_POLL_S = 0.05
_DASK_POLL_INTERVAL_S = 0.5
_DASK_RETRY_COUNT = 2
Item = TypeVar("Item")
Results = Generator[tuple[Job, Result], None, None]


@dataclass(frozen=True)
class Runner:
    scheduler: str | None = None
    """A Dask scheduler's address. Without one, each job is a local process."""
    workers: int | None = None
    threads: int = 1
    device: str | None = None
    shard: str | None = None
    """INDEX/COUNT: this run's part of the jobs, as a task of a job array."""

    def __post_init__(self) -> None:
        if self.threads < 1 or (self.workers is not None and self.workers < 1):
            raise CommbenchError("--workers and --threads must be at least 1.")
        if self.scheduler and self.workers:
            raise CommbenchError("--workers counts local processes. A Dask scheduler has its own.")
        self.share([])

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        index, _, count = (self.shard or "0/1").partition("/")
        if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
            raise CommbenchError(f"--shard is {self.shard}. Write INDEX/COUNT, from 0/8 to 7/8 for eight tasks.")
        return items[int(index) :: int(count)]

    def run(self, jobs: Sequence[Job]) -> Results:
        """Each job with its result, as it ends."""
        jobs = [job.model_copy(update={"threads": self.threads, "device": self.device}) for job in jobs]
        if self.scheduler and jobs:
            yield from _on_dask(jobs, self.scheduler)
        elif jobs:
            cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
            yield from _in_processes(jobs, self.workers or max(1, min(_MOST_BY_DEFAULT, cores // self.threads)))


def _in_processes(jobs: Sequence[Job], workers: int) -> Results:
    waiting = deque(jobs)
    running: list[JobProcess] = []
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        while waiting or running:
            while waiting and len(running) < workers:
                directory = Path(tempfile.mkdtemp(dir=scratch))
                running.append(stack.enter_context(JobProcess(waiting.popleft(), directory)))
            time.sleep(_POLL_S)
            for child in [child for child in running if child.process.poll() is not None]:
                running.remove(child)
                try:
                    result = child.read_result()
                except ChildProcessError as error:
                    result = Result(error=str(error))
                yield child.job, result


def _on_dask(jobs: Sequence[Job], address: str) -> Results:
    try:
        from distributed import Client
    except ImportError as error:
        raise missing_extra("--scheduler", "cluster") from error

    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise CommbenchError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        futures = {
            client.submit(_run_on_worker, job.model_dump_json(), pure=False, retries=_DASK_RETRY_COUNT): job
            for job in jobs
        }
        for future in _iterate_completed(client, list(futures), address):
            try:
                result = Result.model_validate_json(future.result())
            except Exception as error:  # Such as a job whose process was killed in every attempt.
                result = Result(error=f"{type(error).__name__}: {error}")
            yield futures[future], result


def _run_on_worker(job_json: str) -> str:
    """Run a job in a child of this Dask worker. If the child is killed, it raises, and Dask retries the job."""
    job = Job.model_validate_json(job_json)
    with tempfile.TemporaryDirectory() as directory, JobProcess(job, Path(directory)) as child:
        child.process.wait()
        return child.read_result().model_dump_json()


def _iterate_completed(client: Any, pending: list[Any], address: str) -> Iterator[Any]:
    """Yield each Dask future when it is done, and report whenever the scheduler loses or regains all its workers."""
    had_workers = True
    while pending:
        completed = [future for future in pending if future.done()]
        for future in completed:
            pending.remove(future)
            yield future
        if completed:
            continue
        has_workers = _count_workers(client, address) > 0
        if had_workers and not has_workers:
            say(
                f"The Dask scheduler at {address} has no workers. Waiting for one, with {len(pending)} jobs left. "
                f"If none is queued, start one with `dask worker {address}`, or press Ctrl-C."
            )
        elif has_workers and not had_workers:
            say(f"A worker has joined the Dask scheduler at {address}.")
        had_workers = has_workers
        time.sleep(_DASK_POLL_INTERVAL_S)


def _count_workers(client: Any, address: str) -> int:
    try:
        return len(client.nthreads())
    except Exception as error:  # A closed client raises several types, depending on how far its shutdown is.
        raise CommbenchError(
            f"The Dask scheduler at {address} no longer answers ({type(error).__name__}: {error}). "
            "Start it again, and repeat the command to resume."
        ) from error
