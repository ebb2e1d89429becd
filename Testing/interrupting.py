"""Stopping a save at each change that it makes to the file system, and holding files open as Windows does.

The changes are seen through Python's audit events, so it does not matter which function makes them.
"""

import errno
import itertools
import os
import shutil
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from cictm import InputError
from cictm.io import atomic

_CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir"}
_watchers = []


def _audit(event, arguments):
    if _watchers and type(threading.current_thread()).__module__.startswith(
        "tensorboard"
    ):  # it logs in the middle of any step
        return
    if _watchers and (event in _CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))):
        watchers = _watchers[:]
        _watchers.clear()  # a watcher's own changes are no steps
        try:
            for watch in watchers:
                watch(event, arguments)
        finally:
            _watchers.extend(watchers)


sys.addaudithook(_audit)


@contextmanager
def before_each_step(watch):
    """Call `watch(event, arguments)` before every change to the file system. What it raises, the change raises."""
    _watchers.append(watch)
    try:
        yield
    finally:
        _watchers.remove(watch)


@contextmanager
def held_open(path):
    """As while Excel has a file open on Windows: it can be read, but not written, renamed, replaced or deleted."""

    def refuse(event, arguments):
        if str(path) in map(str, arguments[:2]):
            raise PermissionError(errno.EACCES, "The file is being used by another process", str(arguments[0]))

    with pytest.MonkeyPatch.context() as patch, before_each_step(refuse):
        patch.setattr(atomic, "_SECONDS_BETWEEN_TRIES", (0,))
        yield


def content(folder):
    """Everything below a folder, by relative path. A folder's content is None."""
    return {
        path.relative_to(folder).as_posix(): None if path.is_dir() else path.read_bytes() for path in folder.rglob("*")
    }


def visible(files):
    return {name: data for name, data in files.items() if not name.startswith(".")}


def restore(folder, files):
    """Make a folder hold exactly this `content`."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, data in sorted(files.items()):
        if data is None:
            (folder / name).mkdir()
        else:
            (folder / name).write_bytes(data)


def left_by_kills(folder, save):
    """Each different `content` that a process leaves if it is killed during `save`, and cannot clean up."""
    states = []

    def look(*_):
        if (state := content(folder)) not in states:
            states.append(state)

    with before_each_step(look):
        save()
    return states


def interrupt(save, step, error=KeyboardInterrupt):
    """Raise `error` in place of one step of `save`. False if there are not so many."""
    steps = itertools.count()

    def stop(*_):
        if next(steps) == step:
            raise error

    with suppress(KeyboardInterrupt, OSError), before_each_step(stop):
        save()
    return next(steps) > step


def check_saving(folder, marker, save):
    """`save(version)` writes into `folder`. Stopped at any step, it must leave all of version 1 or all of version 2."""
    folder.mkdir(exist_ok=True)
    (folder / "notes.txt").write_text("the user's")
    save(1)
    old = content(folder)
    killed = left_by_kills(folder, lambda: save(2))
    new = content(folder)
    wholes = [visible(old), visible(new)]
    assert wholes[0] != wholes[1]
    assert new["notes.txt"] == b"the user's"
    assert new.keys() - visible(new).keys() <= {".cictm-inputs"}

    for state in killed:
        assert marker not in state or visible(state) in wholes
        restore(folder, state)
        with atomic.recovered(folder, marker):
            assert visible(content(folder)) in wholes
        restore(folder, state)
        save(2)
        assert content(folder) == new

    for step in itertools.count():
        restore(folder, old)
        if not interrupt(lambda: save(2), step):
            break
        assert visible(content(folder)) in wholes
    assert step > 2 * len(visible(new))

    for name in visible(old).keys() - {"notes.txt"}:
        restore(folder, old)
        with held_open(folder / name), pytest.raises(InputError, match="close any program") as refusal:
            save(2)
        assert repr(str(Path(folder, name))) in str(refusal.value)
        assert content(folder) == old
