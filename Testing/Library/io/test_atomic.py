"""The writer behind every output, and its lock."""

import errno
import itertools
import os
import socket
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from cictm import InputError
from cictm.io import atomic, lock, output_dir
from interrupting import before_each_step, check_saving, content, held_open, interrupt, left_by_kills, restore, visible

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="It needs flock and POSIX permissions")


def write(folder, version):
    """Each version has a file that the other lacks."""
    with atomic.replacing(folder, "set.json", lambda _names: ["only1", "only2"]) as staging:
        output_dir.stage(staging, dict.fromkeys(["set.json", "a", "z", f"only{version}"], str(version)))


def no_locks(*_):
    raise OSError(errno.ENOLCK, "No locks available")


def recover(folder):
    with atomic.recovered(folder, "set.json"):
        pass


@pytest.fixture(autouse=True)
def _without_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _descriptor: None)


@pytest.fixture(params=["flock", "no flock", "Windows"])
def each_lock(request, monkeypatch):
    """On Windows, a file that is open cannot be deleted."""
    if sys.platform == "win32":
        return
    if request.param == "no flock":
        monkeypatch.setattr("fcntl.flock", no_locks)
    if request.param == "Windows":
        files, path_open, unlink = {}, Path.open, Path.unlink
        one_at_a_time = threading.Lock()

        def tracked_open(path, mode="r", *arguments, **options):
            with one_at_a_time:
                file = path_open(path, mode, *arguments, **options)
                if mode == "xb":
                    files[path] = file
                return file

        def unlink_unless_open(path, **options):
            with one_at_a_time:
                if path in files and not files[path].closed:
                    raise PermissionError(errno.EACCES, "in use")
                unlink(path, **options)

        monkeypatch.setattr(lock, "_acquire_flock", lock._acquire_open_file)
        monkeypatch.setattr(Path, "open", tracked_open)
        monkeypatch.setattr(Path, "unlink", unlink_unless_open)


def test_files_that_belong_together_are_replaced_together_wherever_the_writer_is_stopped(tmp_path):
    check_saving(tmp_path, "set.json", lambda version: write(tmp_path, version))
    assert content(tmp_path).keys() == {"notes.txt", "set.json", "a", "z", "only1"}


def test_a_single_file_is_never_absent_or_half_written(tmp_path):
    path = tmp_path / f"é {'long' * 60}.nii"
    check_saving(tmp_path, path.name, lambda version: output_dir.write_text(path, str(version)))
    states = left_by_kills(tmp_path, lambda: output_dir.write_text(path, "2"))
    assert {state[path.name] for state in states} == {b"1", b"2"}


def test_a_first_result_appears_whole_or_not_at_all(tmp_path):
    states = left_by_kills(tmp_path, lambda: write(tmp_path, 1))
    new = content(tmp_path)
    for state in states:
        restore(tmp_path, state)
        recover(tmp_path)
        assert content(tmp_path) == (new if "set.json" in state else {})


def test_a_recovery_can_itself_be_killed_at_any_step(tmp_path):
    write(tmp_path, 1)
    old = content(tmp_path)
    states = left_by_kills(tmp_path, lambda: write(tmp_path, 2))
    new = content(tmp_path)
    for state in states:
        expected = new if state.get("set.json") == b"2" else old
        restore(tmp_path, state)
        for again in left_by_kills(tmp_path, lambda: recover(tmp_path)):
            assert "set.json" not in again or visible(again) == expected
            restore(tmp_path, again)
            recover(tmp_path)
            assert content(tmp_path) == expected


def test_a_full_disk_at_any_step_leaves_one_whole_result(tmp_path):
    write(tmp_path, 2)
    new = content(tmp_path)
    write(tmp_path, 1)
    old = content(tmp_path)
    for step in itertools.count():
        restore(tmp_path, old)
        if not interrupt(lambda: write(tmp_path, 2), step, OSError(errno.ENOSPC, "No space left on device")):
            break
        assert content(tmp_path) == old or visible(content(tmp_path)) == new
    assert step > 20


def test_every_file_is_on_disk_before_the_first_is_moved(tmp_path, monkeypatch):
    flushed, at_first_move = set(), []
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.add(os.fstat(descriptor).st_ino))
    with before_each_step(lambda event, _: event == "os.rename" and at_first_move.append(set(flushed))):
        write(tmp_path, 1)
    assert {path.stat().st_ino for path in tmp_path.iterdir()} <= at_first_move[0]


def test_two_runs_that_write_one_file_at_once_do_not_mix(tmp_path, each_lock):
    path = tmp_path / "out.nii.gz"
    with atomic.atomic_write(path) as slow:
        slow.write(b"slow" * 5000)
        with atomic.atomic_write(path) as quick:
            quick.write(b"quick" * 9000)
        assert path.read_bytes() == b"quick" * 9000
        slow.write(b"end")
    assert content(tmp_path) == {path.name: b"slow" * 5000 + b"end"}


def test_runs_that_write_one_folder_at_once_take_turns(tmp_path, each_lock, monkeypatch):
    monkeypatch.setattr(lock, "_POLL_SECONDS", 0.001)

    def write_and_look(version):
        write(tmp_path, version)
        with atomic.recovered(tmp_path, "set.json"):
            return [path.read_bytes() for path in tmp_path.glob("[!.]*")]

    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(write_and_look, [1, 2] * 12))
    assert all(files in ([b"1"] * 4, [b"2"] * 4) for files in seen)
    assert content(tmp_path) == visible(content(tmp_path))


def test_a_claimed_folder_refuses_another_run_and_keeps_no_lock(tmp_path, each_lock):
    with (
        output_dir.lock_output_dir(tmp_path, "set.json", ()),
        pytest.raises(InputError, match="Another run"),
        ExitStack() as two,
    ):
        two.enter_context(output_dir.lock_output_dir(tmp_path, "set.json", ()))
    assert not content(tmp_path)


@posix_only
@pytest.mark.parametrize("has_flock", [True, False])
def test_the_lock_of_a_killed_process_is_free_and_its_files_go(tmp_path, monkeypatch, has_flock):
    script = f"""
import fcntl, pathlib, sys
from cictm.io import atomic, output_dir
def no_locks(*_):
    raise OSError({errno.ENOSYS}, "")
fcntl.flock = fcntl.flock if {has_flock} else no_locks
folder = pathlib.Path(sys.argv[1])
with output_dir.lock_output_dir(folder, "out", ()), atomic.atomic_write(folder / "out"):
    print(flush=True)
    input()
"""
    if not has_flock:
        monkeypatch.setattr("fcntl.flock", no_locks)
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(atomic.__file__).parents[2]}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **options) as process:
        assert process.stdout.readline()
        with pytest.raises(InputError, match="Another run"), output_dir.lock_output_dir(tmp_path, "out", ()):
            pass
        output_dir.write_text(tmp_path / "out", "meanwhile")
        assert list(tmp_path.glob(".cictm-partial-*/out"))
        process.kill()
    with output_dir.lock_output_dir(tmp_path, "out", ()):
        pass
    assert content(tmp_path) == {"out": b"meanwhile"}


@posix_only
def test_without_flock_the_lock_of_another_machine_is_named_and_not_broken(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", no_locks)
    (tmp_path / ".cictm-lock-owner").write_text(f"{2**22 + 1} not-{socket.gethostname()}")
    with (
        pytest.raises(InputError, match=r"has ended, delete .*lock-owner"),
        output_dir.lock_output_dir(tmp_path, "out", ()),
    ):
        pass


def test_a_file_that_a_virus_scanner_holds_for_a_moment_is_replaced(tmp_path, monkeypatch):
    write(tmp_path, 1)
    refusals = [PermissionError(errno.EACCES, "in use")] * 2

    def scan(event, arguments):
        if event == "os.rename" and Path(arguments[0]) == tmp_path / "a" and refusals:
            raise refusals.pop()

    monkeypatch.setattr(atomic, "_SECONDS_BETWEEN_TRIES", (0, 0))
    with before_each_step(scan):
        write(tmp_path, 2)
    assert not refusals
    assert (tmp_path / "a").read_text() == "2"


def test_an_open_file_is_refused_before_any_work(tmp_path):
    (tmp_path / "points.csv").write_text("earlier")
    with held_open(tmp_path / "points.csv"), pytest.raises(InputError, match=r"points\.csv' cannot be replaced"):
        atomic.check_output(tmp_path / "points.csv", [])


def test_a_folder_in_the_place_of_a_file_is_never_removed(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "mine").write_text("mine")
    with pytest.raises(InputError, match="is a folder"):
        write(tmp_path, 1)
    assert content(tmp_path) == {"a": None, "a/mine": b"mine"}


@posix_only
def test_files_get_the_permissions_of_the_umask(tmp_path):
    usual = os.umask(0o007)
    try:
        write(tmp_path, 1)
        output_dir.write_text(tmp_path / "single", "")
    finally:
        os.umask(usual)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o660}
