"""A result folder is replaced whole or not at all."""

import itertools
import json
import shutil
from pathlib import Path

import pytest

from cictm import InputError
from cictm.files import folder as result_folder

FILES = ("forward.nii.gz", "warped.nii.gz", "affine.tfm")


def write_result(folder, mark, names=FILES):
    with result_folder.replacing(folder) as target:
        for name in names:
            (target / name).write_text(mark)
        (target / "report.json").write_text(json.dumps({"format": 1, "verdict": mark, "affine_log_volume": 0}))


def content(folder):
    return {path.name: path.read_text() if path.is_file() else "a folder" for path in folder.iterdir()}


def test_a_new_result_replaces_all_of_the_earlier_one_and_nothing_else(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write_result(tmp_path, "old", ["forward.nii", "warped.nii", "affine.tfm"])
    write_result(tmp_path, "new")
    files = content(tmp_path)
    assert json.loads(files.pop("report.json"))["verdict"] == "new"
    assert files == {"notes.txt": "mine", **dict.fromkeys(FILES, "new")}


@pytest.mark.parametrize(
    ("report", "theirs"),
    [({}, "report.html"), ({"extra_images": []}, "difference.nii.gz"), ({"kind": "inspection"}, "warped.nii.gz")],
)
def test_a_file_that_the_earlier_report_does_not_claim_is_the_users(tmp_path, report, theirs):
    (tmp_path / "report.json").write_text(json.dumps({"format": 1, "verdict": "pass", "affine_log_volume": 0} | report))
    (tmp_path / theirs).write_text("mine")
    with pytest.raises(InputError, match="not part of a CICTM result"):
        result_folder.check_destination(tmp_path, [], report={"extra_images": result_folder.EXTRA_IMAGES})


def test_a_copy_that_the_user_unpacked_is_not_part_of_the_result(tmp_path):
    write_result(tmp_path, "old")
    (tmp_path / "warped.nii").write_text("mine")
    write_result(tmp_path, "new")
    assert content(tmp_path)["warped.nii"] == "mine"
    with pytest.raises(InputError, match="not part of a CICTM result"):
        result_folder.check_destination(tmp_path, [], ".nii")


@pytest.mark.parametrize("earlier", [True, False])
def test_stopping_at_any_rename_keeps_what_was_there(tmp_path, monkeypatch, earlier):
    folder, replace = tmp_path / "result", Path.replace
    folder.mkdir()
    if earlier:
        write_result(folder, "old")
    before = content(folder)
    for stop in range(8 if earlier else 4):
        renames, killed = itertools.count(), tmp_path / f"killed at {stop}"

        def interrupted(source, target, renames=renames, stop=stop, killed=killed):
            if next(renames) == stop:
                shutil.copytree(folder, killed)  # what a process that cannot clean up leaves behind
                raise KeyboardInterrupt
            return replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", interrupted)
            with pytest.raises(KeyboardInterrupt):
                write_result(folder, "new")
        assert content(folder) == before
        assert (killed / "report.json").exists() == (earlier and stop == 0)
        result_folder.check_destination(killed, [])
        assert {name: text for name, text in content(killed).items() if not name.startswith(".")} == before
        write_result(killed, "next")
        assert content(killed).keys() == {*FILES, "report.json"}


def test_a_failed_write_keeps_the_earlier_result(tmp_path):
    write_result(tmp_path, "old")
    before = content(tmp_path)
    with pytest.raises(FileNotFoundError):
        write_result(tmp_path, "new", ["warped.nii.gz", "no such folder/affine.tfm"])
    assert content(tmp_path) == before


def test_inputs_and_other_peoples_files_are_never_overwritten(tmp_path):
    write_result(tmp_path, "old")
    with pytest.raises(InputError, match="overwrite the input"):
        result_folder.check_destination(tmp_path, [tmp_path / "warped.nii.gz"])
    with pytest.raises(InputError, match="is a file"):
        result_folder.check_destination(tmp_path / "affine.tfm" / "inside", [])
    (tmp_path / "report.json").write_text('{"by": "another program"}')
    with pytest.raises(InputError, match="not part of a CICTM result"):
        result_folder.check_destination(tmp_path, [])
