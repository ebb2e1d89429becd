"""CICTM's command and dask's own, each in a process that sees this checkout."""

import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

import cictm

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(cictm.__file__).parents[1]), "PYTHONUTF8": "1"}


def start(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.Popen(command, env=ENVIRONMENT, encoding="utf-8", **streams)


def workers_of(process):
    return [child for child in psutil.Process(process.pid).children() if "spawn_main" in " ".join(child.cmdline())]


@contextmanager
def scheduler_with_two_workers(folder):
    """The address of a scheduler on the loopback address. The workers run in another folder than the caller."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": folder}
    common = (
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        "at.json",
    )
    processes = [
        start("-m", "dask", "scheduler", "--port", 0, *common, **quiet),
        start("-m", "dask", "worker", "--nworkers", 2, "--nthreads", 1, "--memory-limit", 0, *common, **quiet),
    ]
    try:
        from distributed import Client

        with Client(scheduler_file=str(folder / "at.json"), set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        yield address
    finally:
        for process in processes:
            for each in (*psutil.Process(process.pid).children(recursive=True), process):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()
