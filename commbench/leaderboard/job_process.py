"""One job in a fresh process, which imports the codec's modules as they are now."""

import os
import signal
import subprocess
import threading
import time
import traceback
from pathlib import Path
from typing import Self

from commbench.core.processes import python_calling
from commbench.leaderboard.jobs import Job, Result, perform_in_folder

_PARENT_POLL_INTERVAL_S = 0.5


class JobProcess:
    """A running job. Leaving its `with` block terminates the process and waits for it."""

    def __init__(self, job: Job, directory: Path) -> None:
        """Start the process. The job and its result pass through the empty `directory`."""
        self.job = job
        self._directory = directory
        (directory / "job").write_bytes(job.model_dump_json().encode())
        (directory / "parent_pid").write_text(str(os.getpid()))
        # Several progress bars would garble one terminal.
        variables = os.environ | {"TTY_COMPATIBLE": "0", "OMP_NUM_THREADS": str(job.threads)}
        self.process = subprocess.Popen(python_calling(run_job, str(directory)), env=variables, stdout=2)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()  # A training saves its checkpoint first.

    def read_result(self) -> Result:
        """Return the finished process's result, or raise `ChildProcessError` if it ended without one."""
        path = self._directory / "result"
        if not path.exists():
            raise ChildProcessError(f"Its process ended with status {self.process.returncode}.")
        return Result.model_validate_json(path.read_bytes())


def run_job(directory_name: str) -> None:
    """Run the job in that directory. This is the child process's entry point."""
    directory = Path(directory_name)
    if os.name == "posix":  # Only there does the parent's id change when the parent exits.
        parent_pid = int((directory / "parent_pid").read_text())
        threading.Thread(target=_terminate_with_parent, args=(parent_pid,), daemon=True).start()
    try:
        perform_in_folder(directory_name)
    except Exception as error:
        # On a cluster the traceback stays in the worker's log, so the result must name the exception.
        traceback.print_exc()
        result = Result(error=f"{type(error).__name__}: {error}")
        (directory / "result").write_bytes(result.model_dump_json().encode())


def _terminate_with_parent(parent_pid: int) -> None:
    """Stop an orphaned job, which would write to the same files as the job's next attempt."""
    while os.getppid() == parent_pid:
        time.sleep(_PARENT_POLL_INTERVAL_S)
    os.kill(os.getpid(), signal.SIGTERM)
