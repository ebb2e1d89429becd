"""`cictm cohort` on a real scheduler with two workers, and on workers of its own."""

import csv
import hashlib
import json
import re
import shutil
import time
from collections import namedtuple
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
import SimpleITK as sitk

import cictm
import clusters
import synthetic
from cictm import InputError, resources
from cictm.errors import RunError
from cictm.options import RegistrationOptions
from cictm.pipeline.driver import ScanSource
from cictm.workflows.batch.provenance import ALGORITHM_VERSION, read_target
from cictm.workflows.cohort.store import Cohort
from interrupting import held_open

SCALES = {"a.nii": 1.0, "b.nii": 1.08, "c.nii": 0.93}
TABLE = "image,Subject,site,Score\na.nii,<b>A</b>,x,=1+1\nb.nii,../B,x,2\nc.nii,C,y,-3\n"


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """Coarse scans of known sizes, each on another oblique grid, and a fixed one."""
    folder = tmp_path_factory.mktemp("scans")
    sitk.WriteImage(
        synthetic.moved(sitk.Transform(), synthetic.oblique_grid((3, 2.6, 2.8), (5, 0, -8))), folder / "f.nii"
    )
    for turn, (name, scale) in enumerate(SCALES.items()):
        truth = synthetic.linear_map(synthetic.rotation(4, 3 * turn, -5) / scale, shift=(3, -2, turn))
        sitk.WriteImage(synthetic.moved(truth, synthetic.oblique_grid((2.5, 3, 2.7), (9, 7 * turn, 0))), folder / name)
    (folder / "scans.csv").write_text(TABLE)
    return folder


@pytest.fixture(scope="module")
def finished(scans, a_scheduler):
    cictm.cohort(scans / "scans.csv", scans / "f.nii", scans / "out", "affine", keep="warped", scheduler=a_scheduler)
    return scans


@pytest.fixture
def study(finished, tmp_path, monkeypatch):
    """A copy of the scans and their results, as the current folder, which is not the workers'."""
    shutil.copytree(finished, tmp_path / "study")
    monkeypatch.chdir(tmp_path / "study")
    return tmp_path / "study"


@pytest.fixture
def rerun(study, a_scheduler):
    """Call it for the names of the scans that were registered again."""

    def stamps():
        return {path.parent: path.stat().st_ino for path in (study / "out").glob("*/*/report.json")}

    def run(**changes):
        options = {"fixed": "f.nii", "method": "affine", "keep": "warped", "scheduler": a_scheduler} | changes
        before, members = stamps(), cictm.cohort("scans.csv", output="out", **options).members
        after = stamps()
        return [each.entry.name for each in members if before.get(each.folder) != after.get(each.folder)]

    return run


def rows(folder):
    return list(csv.DictReader((folder / "summary.csv").read_text().splitlines()))


def save_summary(folder, table, separator=","):
    with (folder / "summary.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in table for name in row)), delimiter=separator)
        writer.writeheader()
        writer.writerows(table)


def files(folder):
    """All but those that hold times."""
    paths = (
        path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(("report.json", ".cictm-in"))
    )
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def test_each_scan_gets_its_known_size_and_only_the_wanted_files(finished):
    table = rows(finished / "out")
    assert [row["image"] for row in table] == list(SCALES)
    measured = [float(row["affine_log_volume"]) for row in table]
    np.testing.assert_allclose(measured, 3 * np.log(list(SCALES.values())), atol=0.015)
    folder = finished / "out" / table[0]["folder"]
    assert (folder / "warped.nii.gz").exists()
    assert not any((folder / name).exists() for name in ("forward.nii.gz", "log_jacobian.nii.gz", "report.html"))
    with pytest.raises(InputError, match=r"saved without forward.*--keep"):
        cictm.load(folder)
    with pytest.raises(InputError, match="saved without forward"):
        cictm.apply(folder, finished / "a.nii", finished / "carried.nii")


def test_a_result_is_that_of_register_although_the_fixed_scan_was_prepared_for_another(a_pair, a_scheduler, tmp_path):
    (tmp_path / "scans.csv").write_text("image\n" + f"{a_pair.moving}\n" * 3)  # one of two workers does two
    members = cictm.cohort(tmp_path / "scans.csv", a_pair.fixed, tmp_path / "out", scheduler=a_scheduler).members
    alone = cictm.register(a_pair.fixed, a_pair.moving, threads=1, lazy=True)
    for member in members:
        found = sitk.ReadImage(member.folder / "log_jacobian.nii.gz")
        np.testing.assert_allclose(*map(sitk.GetArrayFromImage, (found, alone.log_jacobian)), atol=1e-3)
    assert cictm.load(members[0].folder).report["verdict"] == alone.report["verdict"]
    assert ["copy of" in member.why_left_out for member in members] == [False, True, True]


def test_running_again_does_only_what_is_missing_or_changed(study, rerun):
    first = files(study / "out")
    sitk.WriteImage(sitk.Cast(sitk.ReadImage("a.nii"), sitk.sitkFloat64), "a.nii")  # the same voxels
    assert rerun() == []
    sitk.WriteImage(2 * sitk.ReadImage("b.nii"), "b.nii")
    (study / "out" / rows(study / "out")[2]["folder"] / "warped.nii.gz").unlink()
    assert rerun() == ["b.nii", "c.nii"]
    assert {
        path.parts[1][0]
        for path, content in files(study / "out").items()
        if first[path] != content and path.parent.name
    } == {"b"}


@pytest.mark.parametrize(
    "change", [{"method": "rigid"}, {"fixed": "b.nii"}, {"keep": ["page"]}, {"moving_mask": "a.nii"}]
)
def test_other_settings_make_a_result_anew(study, rerun, change):
    assert rerun(shard="1/3", **change) == ["a.nii"]
    others = [member.report for member in Cohort.read(study / "out").members[1:]]
    assert (others == [None, None]) == ("keep" not in change)
    assert (study / "out" / rows(study / "out")[0]["folder"] / "warped.nii.gz").exists()


def test_a_new_release_with_the_same_algorithm_redoes_nothing(study, rerun, monkeypatch):
    monkeypatch.setattr(cictm, "__version__", "99.0")
    assert rerun() == []


@pytest.mark.parametrize("earlier", [f'"algorithm": {ALGORITHM_VERSION - 1}', '"version": "0.4.0"'])
def test_a_result_of_another_algorithm_is_redone_and_keeps_its_decision(study, rerun, earlier):
    first, *others = rows(study / "out")
    save_summary(study / "out", [first | {"decision": "exclude"}, *others])
    report = study / "out" / first["folder"] / "report.json"
    report.write_text(report.read_text().replace(f'"algorithm": {ALGORITHM_VERSION}', earlier))
    assert [member.outdated for member in Cohort.read(study / "out").members] == [("algorithm",), (), ()]
    assert rerun() == ["a.nii"]
    assert [row["decision"] for row in rows(study / "out")] == ["exclude", "", ""]


def test_the_bundled_weights_that_take_part_are_in_the_provenance(scans):
    def made_with(**options):
        target, _ = read_target(ScanSource(scans / "f.nii", "fixed", None, None), RegistrationOptions(**options))
        return [target.made_with["weights"], target.made_with["anatomy"]]

    checksums = [hashlib.sha256(path.read_bytes()).hexdigest() for path in (resources.WEIGHTS, resources.ANATOMY)]
    assert made_with() == checksums
    assert made_with(weights="none") == [None, checksums[1]]  # for masks and lesions


def test_results_of_other_settings_are_not_passed_off_as_current(study, rerun):
    assert rerun(method="rigid", shard="3/3") == ["c.nii"]
    assert [row["verdict"] == "pending" for row in rows(study / "out")] == [True, True, False]
    assert [member.outdated for member in Cohort.read(study / "out").members] == [("method",), ("method",), ()]


def test_a_bad_scan_costs_only_itself_comes_first_and_is_tried_again(study, rerun):
    (study / "b.nii").rename("aside")
    (study / "b.nii").write_text("no image")
    (study / "scans.csv").write_text(TABLE + '"../../=<img src=x>.nii",D,y,\n,E,y,\n')
    assert rerun() == []
    table, gallery = rows(study / "out"), (study / "out" / "gallery.html").read_text()
    assert [row["verdict"] == "error" for row in table] == [False, True, False, True, True]
    assert all(words in table[row]["reasons"] for row, words in ((1, "damaged"), (3, "not exist"), (4, "no image")))
    assert Cohort.read(study / "out").members[1].report is None  # although its earlier result is still there
    assert gallery.index("b.nii") < gallery.index("a.nii")
    assert "<img src=x>" not in gallery
    assert [row["Score"] for row in table[:3]] == ["'=1+1", "2", "-3"]
    assert all(re.fullmatch(r"registrations/[\w-]+", row["folder"]) for row in table)
    assert all((study / "out" / source).is_file() for source in re.findall(r'src="([^"]+)"', gallery))
    (study / "aside").replace("b.nii")
    assert rerun() == []
    assert rows(study / "out")[1]["verdict"] != "error"


def test_what_the_user_typed_survives_a_spreadsheet_and_a_table_that_changes(study, rerun, caplog):
    (a, b, c), added = rows(study / "out"), {"decision (second)": "", "Score (mine)": "7", "": "stray"}
    save_summary(study / "out", [c | {"decision": "Exclude", "note": "=moved", "Rater": "R1"} | added, a, b], ";")
    assert [member.decision for member in Cohort.read(study / "out").members] == ["", "", "exclude"]
    (study / "scans.csv").write_text("image,verdict\n./b.nii,guilty\n")
    assert rerun() == []
    assert rows(study / "out")[0]["table verdict"] == "guilty"
    assert "no longer lists" in caplog.text
    (study / "scans.csv").write_text(TABLE.replace("Score", "Rater"))
    assert rerun() == rerun() == []
    last = rows(study / "out")[2]
    assert [last[name] for name in ("decision", "note", "my Rater", "Rater")] == ["Exclude", "'=moved", "R1", "-3"]
    assert {"7", "stray"} < set(last.values())
    assert "excluded" in Cohort.read(study / "out").members[2].why_left_out

    save_summary(study / "out", [a, b | {"decision": "maybe"}])
    typed = (study / "out" / "summary.csv").read_bytes()
    with pytest.raises(InputError, match="'maybe' in line 3"):
        rerun()
    assert (study / "out" / "summary.csv").read_bytes() == typed


def test_details_are_the_tables_as_it_is_now_and_an_edit_in_the_summary_is_noticed(study):
    def scores():
        return [(member.entry.cells["Score"], member.edited) for member in Cohort.read(study / "out").members]

    a, b, _ = rows(study / "out")
    save_summary(study / "out", [a | {"Score": "5"}, b | {"Score": "2,0"}], ";")
    (study / "scans.csv").write_text(TABLE.replace(",x,2", ",x,20"))
    assert scores() == [("=1+1", ("Score",)), ("20", ()), ("-3", ())]
    (study / "scans.csv").unlink()
    assert scores() == [("=1+1", ("Score",)), ("2", ()), ("-3", ())]


def test_a_summary_that_is_opened_in_excel_during_the_run_costs_no_registration(study, rerun):
    summary = study / "out" / "summary.csv"
    (study / "out" / rows(study / "out")[2]["folder"] / "warped.nii.gz").unlink()
    with ExitStack() as excel:

        def open_summary(done, _total):
            if done == 0:
                excel.enter_context(held_open(summary))

        with pytest.raises(RunError, match=r"registrations are done.*summary\.csv' cannot be replaced; close"):
            rerun(progress=open_summary)
    assert rows(study / "out")[2]["verdict"] == "pending"
    assert rerun() == []
    assert rows(study / "out")[2]["verdict"] != "pending"


def test_a_result_that_was_put_there_by_hand_is_left_alone(study, rerun, a_result_folder):
    folder = study / "out" / rows(study / "out")[0]["folder"]
    shutil.copy(a_result_folder / "report.json", folder)
    assert rerun() == []
    assert "not this cohort's" in rows(study / "out")[0]["reasons"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shard": "0/3"}, "I from 1 to N"),
        ({"keep": "jacobian"}, "some of forward"),
        ({"fixed": "missing.nii"}, "fixed scan .* does not exist"),
        ({"fixed": "out/fixed.nii.gz"}, "overwrite the input"),
        ({"weights": "missing", "method": "refined"}, "weights"),
    ],
)
def test_what_is_refused_changes_nothing(study, rerun, options, cause):
    before = files(study)
    with pytest.raises(InputError, match=cause):
        rerun(**options)
    assert files(study) == before


@pytest.mark.parametrize("option", ["fixed_mask", "moving_exclude", "initial"])
def test_what_is_only_in_memory_is_refused_and_not_dropped(study, option):
    given = sitk.Euler3DTransform() if option == "initial" else sitk.ReadImage("f.nii") > 0
    with pytest.raises(InputError, match="must be files"):
        cictm.cohort("scans.csv", "f.nii", "new", **{option: given})


def test_somebody_elses_summary_and_a_disk_that_is_too_small_are_refused(study, monkeypatch):
    (study / "summary.csv").write_text("mine")
    with pytest.raises(InputError, match=r"overwrite .*summary\.csv"):
        cictm.cohort("scans.csv", "f.nii", ".")
    monkeypatch.setattr(psutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1e8))
    with pytest.raises(InputError, match=r"need about 0\.\d GB, and 0\.1 GB are free"):
        cictm.cohort("scans.csv", "f.nii", "new")
    assert not (study / "new").exists()


def test_killing_a_worker_and_then_the_run_changes_no_result(study):
    """The last part is two shards at once, from a script without a main guard and from the command."""

    def wait_for(pattern, count):
        while len(list((study / "new").glob(pattern))) < count:
            assert run.poll() is None, run.communicate()
            time.sleep(0.02)

    command = "-m cictm cohort --scans scans.csv --fixed f.nii --output new --method affine --keep warped --threads 1"
    run = clusters.start(*command.split())
    wait_for("*/*/.cictm-lock", 1)
    (worker,) = clusters.workers_of(run)
    listening = [each for process in (psutil.Process(run.pid), worker) for each in process.net_connections()]
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
    worker.kill()
    wait_for("*/*/report.json", 1)
    workers = clusters.workers_of(run)
    run.kill()
    run.communicate()
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(workers, timeout=2)[1])

    (study / "script.py").write_text(
        "import cictm\ncictm.cohort('scans.csv', 'f.nii', 'new', 'affine', keep='warped', shard='1/2', threads=1)"
    )
    for shard in [clusters.start("script.py"), clusters.start(*command.split(), "--shard", "2/2")]:
        shown, errors = shard.communicate()
        assert errors == ""
        assert shard.returncode == 0
    assert "1 of 1 scans" in shown
    assert files(study / "new") == files(study / "out")
    assert json.loads((study / "new" / "cohort.json").read_text())["format"] == 1
