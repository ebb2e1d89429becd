"""The kernels are compiled once and kept on disk, and run whatever has become of that disk."""

import importlib.util
import os
import subprocess
import sys
from contextlib import contextmanager

import numba
import pytest

from cictm.kernels import compiling

PROGRAM = """
import torch
from cictm.kernels import primitives
from cictm.cli.terminal import running_a_command
from cictm.runtime.log import suppress_stderr

with running_a_command(""), suppress_stderr():
    primitives.first_moments(torch.ones(1, 2, 2, 2))
"""
KERNEL = """
from cictm.kernels.compiling import kernel

@kernel
def scaled(value):
    return {factor} * value
"""
FACTOR = 0x12345678


def test_only_the_first_run_says_that_it_compiles(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    first, second = (
        subprocess.run([sys.executable, "-c", PROGRAM], env=environment, check=True, capture_output=True, text=True)
        for _ in range(2)
    )
    assert first.stdout.count("Compiling for this computer") == 1
    assert second.stdout == ""


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Call it for the kernel of an installation in `tmp_path`, as a new process would find it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    source = tmp_path / "installed.py"
    source.write_text(KERNEL.format(factor=FACTOR))

    def load():
        compiling._say_once.cache_clear()
        spec = importlib.util.spec_from_file_location("cictm.kernels.installed", source)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, spec.name, module)
        spec.loader.exec_module(module)
        return module.scaled

    return load


@contextmanager
def room_for_files_of(size):
    """Writing a larger file fails, as on a full disk."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_kernel_runs_where_neither_the_installation_nor_the_home_can_be_written(load_kernel, tmp_path, caplog):
    for name in ("__pycache__", "home"):
        (tmp_path / name).touch()  # a file in a folder's place stops even the superuser
    assert load_kernel()(2) == 2 * FACTOR
    assert caplog.text.count("NUMBA_CACHE_DIR") == 1


def test_a_kernel_runs_on_a_full_disk_and_is_kept_once_there_is_room(load_kernel, caplog):
    with room_for_files_of(100):
        assert load_kernel()(2) == 2 * FACTOR
    assert caplog.text.count("NUMBA_CACHE_DIR") == 1
    assert load_kernel()(2) == 2 * FACTOR
    kept = load_kernel()
    assert kept(2) == 2 * FACTOR
    assert kept.stats.cache_hits


def test_an_upgrade_on_a_nearly_full_disk_never_runs_the_old_code(load_kernel, tmp_path):
    assert load_kernel()(2) == 2 * FACTOR
    (tmp_path / "installed.py").write_text(KERNEL.format(factor=3))
    with room_for_files_of(2000):
        assert load_kernel()(2) == 6
    assert load_kernel()(2) == 6


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: bytes(len(content)),
        lambda content: content.replace(FACTOR.to_bytes(4, "little"), (FACTOR + 1).to_bytes(4, "little")),
    ],
    ids=["emptied", "cut", "zeroed", "one bit of machine code"],
)
def test_a_damaged_cache_is_not_run_and_is_replaced(load_kernel, tmp_path, damage):
    load_kernel()(2)
    for file in (tmp_path / "__pycache__").iterdir():
        file.write_bytes(damage(file.read_bytes()))
    assert load_kernel()(2) == 2 * FACTOR
    repaired = load_kernel()
    assert repaired(2) == 2 * FACTOR
    assert repaired.stats.cache_hits
