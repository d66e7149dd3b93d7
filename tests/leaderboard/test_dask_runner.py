"""The Dask runner, on a scheduler and workers in this process."""

import queue
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Client, LocalCluster

from commbench import CommbenchError
from commbench.harness.records import Submission
from commbench.leaderboard import runners
from commbench.leaderboard.jobs import Job

TIMEOUT_S = 120


@pytest.fixture
def cluster():
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=0, processes=False, **options) as cluster:
        yield cluster


def create_job(codec):
    return Job(env="cdl-8x2-v0", name="mine", source=Submission(codec=codec))


def run_job(cluster, job):
    ((_, result),) = runners.Runner(cluster.scheduler_address).run([job])
    return result


def test_runner_reports_each_time_that_it_has_no_workers(cluster, monkeypatch):
    messages = queue.Queue()
    monkeypatch.setattr(runners, "say", messages.put)
    with ThreadPoolExecutor(1) as pool, Client(cluster, set_as_default=False) as client:
        future = client.submit(abs, -3, resources={"unavailable": 1})
        completed = pool.submit(list, runners._iterate_completed(client, [future], cluster.scheduler_address))
        try:
            for worker_count, expected in ((0, "has no workers"), (1, "has joined"), (0, "has no workers")):
                cluster.scale(worker_count)
                assert expected in messages.get(timeout=TIMEOUT_S)
        finally:
            future.cancel()
        assert completed.result(TIMEOUT_S) == [future]


def test_lost_scheduler_is_reported(cluster):
    with Client(cluster.scheduler_address, set_as_default=False, timeout=1) as client:
        cluster.close()
        with pytest.raises(CommbenchError, match="no longer answers"):
            runners._count_workers(client, "tcp://127.0.0.1")


def test_late_worker_runs_each_job_with_the_codecs_current_modules(cluster, monkeypatch, tmp_path):
    monkeypatch.setattr(runners, "say", lambda message: cluster.scale(1))
    (tmp_path / "model.py").write_text("from .layers import VERSION\nraise RuntimeError(VERSION)")
    for version in ("the first version", "an edited version of layers.py"):
        (tmp_path / "layers.py").write_text(f"VERSION = {version!r}")
        assert version in run_job(cluster, create_job(f"{tmp_path}/model.py:Mine")).error


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not reparent an orphaned process")
def test_job_process_stops_when_its_parent_exits(tmp_path):
    (tmp_path / "model.py").write_text("import time\ntime.sleep(60)\nprint('still running', flush=True)")
    job_json = create_job(f"{tmp_path}/model.py:Mine").model_dump_json()
    program = f"""
import pathlib
from commbench.leaderboard.job_process import Job, JobProcess
JobProcess(Job.model_validate_json({job_json!r}), pathlib.Path.cwd())"""
    # The child inherits stderr, so this returns only when both processes have exited.
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "still running" not in result.stderr
