"""Runs the real worker with a script in place of its jobs, which saves loading torch.

    python scripted_jobs.py STAGE -u worker.py FOLDER

STAGE is a folder. Its `script.json` says how to behave, its `result` is the answer, and each job is copied to `given`.
"""

import json
import os
import runpy
import shutil
import socket
import sys
import time
from pathlib import Path
from types import SimpleNamespace


def run(job, folder, send):
    script = json.loads((stage / "script.json").read_text())
    behaviour = script["behaviour"]
    shutil.rmtree(stage / "given", ignore_errors=True)
    shutil.copytree(folder, stage / "given")
    (stage / "given" / "job.json").write_text(json.dumps(job | {"pid": os.getpid()}))
    sys.stderr.write("a library's warning, with no end of line: ")
    if behaviour == "hang":
        if destination := job["options"].get("destination"):
            Path(destination, ".cictm-partial-0").mkdir()
        send(stage="Thinking", done=0.5, device=script["device"])
        time.sleep(60)
    send(stage="Lining up the brains", done=0.25, device=script["device"])
    if behaviour == "die":
        os._exit(70)
    if behaviour == "raise":
        raise ZeroDivisionError("unforeseen")
    if behaviour == "refuse":
        send(problem="The moving scan will not do.")
        return
    shutil.copytree(stage / "result", folder, dirs_exist_ok=True)
    send(answer=json.loads((stage / "result" / "answer.json").read_text()))


if __name__ == "__main__":
    stage, sys.argv = Path(sys.argv[1]), sys.argv[3:]
    if (stage / "port").exists():
        # The connection closes when this process ends, which a test can see on any system.
        connection = socket.create_connection(("127.0.0.1", int((stage / "port").read_text())))
    sys.modules["CICTMRegistrationLib.Work.jobs"] = SimpleNamespace(run=run)
    runpy.run_path(sys.argv[0], run_name="__main__")
