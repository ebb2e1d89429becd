"""Silencing other libraries always gives the standard error back as it was."""

import io
import os
import sys

import pytest

from cictm.runtime.log import suppress_stderr


def test_only_what_is_printed_inside_the_block_is_lost(capfd, monkeypatch):
    with open(2, "w", closefd=False) as buffered:
        monkeypatch.setattr(sys, "stderr", buffered)
        buffered.write("before ")
        with suppress_stderr():
            buffered.write("from Python ")
            os.write(2, b"from C++ ")
        buffered.write("after")
    assert capfd.readouterr().err == "before after"


def test_a_stream_that_cannot_be_flushed_does_not_cost_the_standard_error(capfd, monkeypatch):
    class Unflushable(io.StringIO):
        def flush(self):
            raise OSError("The handle is invalid")

    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", Unflushable())
        with pytest.raises(ValueError, match="the block's own"), suppress_stderr():
            raise ValueError("the block's own")
    os.write(2, b"refusal")
    assert capfd.readouterr().err == "refusal"


def test_the_handle_of_a_windows_console_is_never_closed(capsys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr(os, "isatty", lambda _descriptor: True)
        patch.setattr(os, "dup2", lambda *_: pytest.fail("dup2 closes the handle that typer has kept"))
        with suppress_stderr():
            sys.stderr.write("from Python ")
    sys.stderr.write("refusal")
    assert capsys.readouterr().err == "refusal"


def test_without_a_standard_error_the_file_that_has_its_number_is_left_alone(capfd, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", None)
        patch.setattr(sys, "__stderr__", None)
        with suppress_stderr():
            os.write(2, b"voxels")
    assert capfd.readouterr().err == "voxels"


def test_blocks_may_end_in_any_order_as_those_of_two_threads_do(capfd):
    first = suppress_stderr()
    second = suppress_stderr()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    os.write(2, b"from C++ ")
    second.__exit__(None, None, None)
    os.write(2, b"refusal")
    assert capfd.readouterr().err == "refusal"
