"""All training scans to mni152: scans per hour beside greedy, memory along the way, and a run that is killed twice.

It needs 40 GB in the temporary folder.
"""

import csv
import hashlib
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from measuring import BENCH, DATA, conclude, print_header, print_row, skip_without_data

from cictm import resources

TABLE = DATA / "train" / "scans.csv"
GREEDY_SCANS, KILLED_SHARD = 6, "1/8"


def start(output, *options):
    line = ["cohort", "--scans", TABLE, "--fixed", "mni152", "--output", output, *options]
    return psutil.Popen([sys.executable, "-m", "cictm", *line], stdout=subprocess.PIPE, text=True)


def results(output):
    return [path.parent for path in output.glob("registrations/*/report.json")]


def watched(output):
    """The seconds of a whole run, and samples of how many scans are done and of the GB that all its processes hold."""
    began, run, samples = time.perf_counter(), start(output), []
    while run.poll() is None:
        with suppress(psutil.Error):
            memory = sum(each.memory_info().rss for each in (run, *run.children(recursive=True)))
            samples.append((len(results(output)), memory / 1e9))
        time.sleep(0.25)
    seconds, lines = time.perf_counter() - began, run.stdout.read().splitlines()
    print(lines[0], lines[-2], sep="\n")
    return seconds, np.array(samples)


def killed_twice(output):
    """A worker is killed after a quarter of a shard, and the whole run after half. Then it is run again."""

    def wait_for(count):
        while len(results(output)) < count:
            if run.poll() is not None:
                sys.exit("The run ended before it could be killed.")
            time.sleep(0.1)
        time.sleep(2)

    run = start(output, "--shard", KILLED_SHARD)
    wait_for(4)
    max(run.children(), key=lambda child: child.memory_info().rss).kill()
    wait_for(8)
    for each in (*run.children(recursive=True), run):
        each.kill()
    print(next(line for line in start(output, "--shard", KILLED_SHARD).communicate()[0].splitlines() if "now" in line))


def digests(folder):
    """Of every file but the report, which holds times."""
    paths = (path for path in folder.iterdir() if path.name != "report.json")
    return {path.name: hashlib.sha256(path.read_bytes()).digest() for path in paths}


def greedy_per_hour(images, folder):
    """With all cores on one scan, and with a scan on each core. Only its registration is timed, not its files."""

    def alone(image, threads):
        line = [sys.executable, "-B", BENCH / "peers.py", "greedy", resources.TEMPLATE, image, folder / image.name]
        environment = os.environ | {"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": str(threads)}
        return float(subprocess.run(line, env=environment, check=True, capture_output=True).stdout.split()[-1])

    cores = len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(cores) as pool:
        side_by_side = cores * 3600 / np.mean(list(pool.map(lambda image: alone(image, 1), images)))
    return 3600 / np.mean([alone(image, cores) for image in images]), side_by_side


def main():
    skip_without_data()
    images = [TABLE.parent / row["image"] for row in csv.DictReader(TABLE.read_text().splitlines())]
    with tempfile.TemporaryDirectory() as name:
        seconds, samples = watched(whole := Path(name))
        written = sum(path.stat().st_size for path in whole.rglob("*")) / 1e9
        again = watched(whole)[0]
        unbroken = {folder.name: digests(folder) for folder in results(whole)}
    with tempfile.TemporaryDirectory() as name:
        killed_twice(Path(name))
        same = [digests(folder) == unbroken[folder.name] for folder in results(Path(name))]
        greedy = greedy_per_hour(images[:: len(images) // GREEDY_SCANS][:GREEDY_SCANS], Path(name))
    rate = len(images) * 3600 / seconds
    print_header("", "Scans per hour")
    print_row(f"CICTM, {len(images)} scans in {seconds:.0f} s, {written:.1f} GB; again in {again:.0f} s", rate)
    print_row("greedy, all cores on one scan", greedy[0])
    print_row("greedy, a scan on each core", greedy[1])
    print_header("Scans done", "Peak GB", "Median GB")
    medians = []
    for part in np.array_split(np.arange(len(images) + 1), 6):
        memory = samples[np.isin(samples[:, 0], part), 1]
        medians.append(np.median(memory))
        print_row(f"{part[0]} to {part[-1]}", memory.max(), medians[-1])
    conclude(
        {
            f"{rate / max(greedy):.1f} times greedy, at least 4": rate >= 4 * max(greedy),
            "memory grows by under a tenth over the second half": medians[-1] < 1.1 * medians[3],
            f"after the kills, {sum(same)} of {len(same)} results are the same": same and all(same),
        }
    )


if __name__ == "__main__":
    main()
