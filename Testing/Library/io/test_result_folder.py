"""Which files in a result's folder are the result's, and which are the user's."""

import json

import pytest

from cictm import InputError
from cictm.io import result_folder

FILES = ("forward.nii.gz", "warped.nii.gz", "affine.tfm")


def write_result(folder, mark, names=FILES):
    with result_folder.destination(folder).replacing() as target:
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
        result_folder.destination(tmp_path).check(["warped.nii"])


@pytest.mark.parametrize(("moved_aside", "moved_in"), [(0, None), (1, None), (4, None), (4, 0), (4, 2), (4, 4)])
def test_a_swap_that_version_0_4_was_killed_in_is_undone_or_finished(tmp_path, moved_aside, moved_in):
    """That version moved the report aside first and in last, and listed the new files with spaces."""
    names = ["report.json", *FILES]
    folder = tmp_path / "result"
    write_result(folder, "old")
    write_result(tmp_path / "new", "new")
    expected = content(tmp_path / "new" if moved_in == 4 else folder)
    staging = (tmp_path / "new").rename(folder / ".cictm-partial-0a1b2c3d")
    (folder / ".cictm-earlier").mkdir()
    for name in names[:moved_aside]:
        (folder / name).rename(folder / ".cictm-earlier" / name)
    if moved_in is not None:
        (folder / ".cictm-earlier" / "incoming.txt").write_text(" ".join(names))
        for name in names[::-1][:moved_in]:
            (staging / name).rename(folder / name)
    if not (folder / "report.json").exists():
        with pytest.raises(InputError, match="was killed while it did"):
            result_folder.readable_report(folder)
    result_folder.check_destination(folder, [])
    assert content(folder) == expected


def test_a_file_that_the_user_adds_during_the_work_is_not_overwritten(tmp_path):
    def write():
        with result_folder.destination(tmp_path).replacing() as staging:
            (tmp_path / "warped.nii.gz").write_text("mine")
            (staging / "warped.nii.gz").write_text("new")
            (staging / "report.json").write_text("{}")

    with pytest.raises(InputError, match="not part of a CICTM result"):
        write()
    assert content(tmp_path) == {"warped.nii.gz": "mine"}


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
