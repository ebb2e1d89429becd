"""The child process: `PythonSlicer worker.py FOLDER` waits for jobs in a folder, and runs one after the other.

The folder exists only during a job. It holds JOB, which `jobs` describes, and images as `<name>.npy`.
Lines of output that hold MARKER are messages to the parent, as JSON: {"pid"} once, and then for each job
any number of {"stage", "done", "device"} and one {"answer"} or {"problem"}. The answer names a JSON file in the
folder, because Slicer empties the pipe only while it runs Python, a few kilobytes at a time.
"""

import json
import os
import shutil
import sys
import threading
import time
from pathlib import Path
from typing import Any

JOB = "job.json"
_ANSWER = "answer.json"
MARKER = "@cictm "
_POLL_SECONDS = 0.02
_HEARTBEAT_SECONDS = 1


def main(folder: Path) -> None:
    """Run jobs for ever. An error that nobody foresaw prints its traceback and ends the process."""
    one_line_at_a_time = threading.Lock()

    def write(line: str) -> None:
        try:
            with one_line_at_a_time:
                sys.stdout.write(f"{line}\n")
                sys.stdout.flush()
        except OSError:  # Slicer has gone, so nobody else will remove the scans
            shutil.rmtree(folder, ignore_errors=True)
            os._exit(1)

    def send(**message: Any) -> None:
        if "answer" in message:
            (folder / _ANSWER).write_text(json.dumps(message["answer"]), encoding="ascii")
            message["answer"] = _ANSWER
        write(MARKER + json.dumps(message))

    def listen_for_slicer() -> None:
        """Notice its end by writing: on Windows, waiting on standard input can block the loading of libraries."""
        while True:
            time.sleep(_HEARTBEAT_SECONDS)
            write("")

    send(pid=os.getpid())
    threading.Thread(target=listen_for_slicer, daemon=True).start()

    from CICTMRegistrationLib.Work import jobs

    while True:
        if (folder / JOB).exists():
            job = json.loads((folder / JOB).read_text(encoding="ascii"))
            (folder / JOB).unlink()
            jobs.run(job, folder, send)
        time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[2])  # this extension's cictm, before any other
    main(Path(sys.argv[1]))
