"""Each command's saving, on tiny content: stopped at every step, killed at every step, and with each file open."""

import json
import os
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk
import torch

import cictm
from cictm import InputError
from cictm.geometry.grid import Grid
from cictm.geometry.transform import Transform, TransformPair
from cictm.geometry.volume import Volume
from cictm.io.output_dir import lock_output_dir
from cictm.io.scan_table.record import ScanRecord
from cictm.workflows import inspect
from cictm.workflows.cohort import run as cohorts
from cictm.workflows.cohort import summary
from cictm.workflows.cohort.store import by_subfolder
from cictm.workflows.longitudinal import folder as change_folder
from cictm.workflows.longitudinal import page, table
from cictm.workflows.longitudinal.result import Change
from cictm.workflows.morphometry import report as findings
from cictm.workflows.result import Registration
from cictm.workflows.template import run as templates
from interrupting import before_each_step, check_saving, content

GRID = Grid.centred([0, 0, 0], [3, 4, 2], 2)


@pytest.fixture(autouse=True)
def _without_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _descriptor: None)


def filled(value):
    return np.full(GRID.shape, value, np.float32)


def computed(version):
    """What a registration's files are made from. Only version 1 has the extra images."""
    report = {"format": 1, "verdict": "pass", "reasons": [], "affine_log_volume": version, "version": version}
    report["extra_images"] = ["rigid"] if version == 1 else []
    report["omitted"] = ["forward", "inverse", "log_jacobian", "displacement", "moving_mask"]  # fewer steps
    shift = np.eye(4)
    shift[0, 3] = version
    still = Volume(torch.zeros(3, *GRID.shape), GRID)
    transforms = TransformPair(Transform(shift, still), Transform(np.linalg.inv(shift), still))
    return SimpleNamespace(
        image=lambda _name: Volume.from_array(filled(version), GRID),
        report=lambda: report,
        page=lambda _report: f"page {version}",
        transforms=transforms,
        alignment=SimpleNamespace(solved=SimpleNamespace(transforms=transforms)),
    )


@dataclass
class Recorded:
    """What `computed` gives, with a `record` that joins its report."""

    version: int
    record: dict = field(default_factory=dict)

    def __getattr__(self, name):
        return getattr(computed(self.version), name)

    def report(self):
        return computed(self.version).report() | self.record


def registration(version):
    outputs = computed(version)
    return Registration(outputs.transforms, outputs, threads=1)


def change(version):
    halfway_pair = SimpleNamespace(grid=GRID, affines=[version * np.eye(4)] * 2)
    report = {"kind": "change", "version": version, "settings": {"threads": 1}}
    return Change(report, halfway_pair, SimpleNamespace(voxels=None), [], [])


@pytest.fixture
def _tiny_changes(monkeypatch):
    monkeypatch.setattr(Change, "voxels", lambda self, _name: filled(self.report["version"]))
    monkeypatch.setattr(page, "render", lambda report, *_: json.dumps(report))


def morphometry(folder, version):
    files = dict.fromkeys(findings.LABEL_FILES if version == 1 else ("clusters.csv", "labels.png"), bytes([version]))
    report = json.dumps({"kind": "morphometry", "format": 1, "files": list(files)})
    findings.destination(folder, []).write(files | {"report.json": report})


def inspection(folder, version):
    image = Volume.from_array(filled(version), GRID)
    qc = SimpleNamespace(folds=image, log_jacobian=lambda _grid: image, displacement=lambda _grid: image)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inspect.Scan, "read", lambda *_: SimpleNamespace(image=image))
        patch.setattr(inspect, "_deformation_qc", lambda *_: qc)
        patch.setattr(inspect, "_findings", lambda *_: {"version": version})
        cictm.inspect(sitk.AffineTransform(3), "mni152", folder, threads=1)


def test_register_demo_and_the_panels_export(tmp_path):
    check_saving(tmp_path, "report.json", lambda version: registration(version).save(tmp_path))


def test_apply(tmp_path, a_result, monkeypatch):
    """Every kind of output goes through the same file, so points stand for images."""
    output = tmp_path / "points.csv"
    a_result.report  # noqa: B018 (computed before the steps are counted)
    check_saving(tmp_path, output.name, lambda version: cictm.apply(a_result, [[version, 0, 0]], output))


def test_inspect(tmp_path):
    check_saving(tmp_path, "report.json", lambda version: inspection(tmp_path, version))


@pytest.mark.usefixtures("_tiny_changes")
def test_change(tmp_path):
    check_saving(tmp_path, "report.json", lambda version: change(version).save(tmp_path))


def test_the_tables_of_change_for_many_people(tmp_path):
    def save(version):
        tables = dict.fromkeys((table.SUMMARY, table.REGIONS, table.PAIRS), f"subject\n{version}\n")
        table._write(tmp_path, {"version": version}, tables)

    check_saving(tmp_path, table.RECORD, save)


def test_morphometry(tmp_path):
    check_saving(tmp_path, "report.json", lambda version: morphometry(tmp_path, version))


def test_a_cohorts_summary(tmp_path):
    def save(version):
        entries = by_subfolder([ScanRecord.from_row({"image": "scan.nii", "age": str(version)}, tmp_path, "line 2")])
        images = {"fixed.nii.gz": bytes([version])}
        with lock_output_dir(tmp_path, "cohort.json", ["summary.csv"], wait=True):
            summary.rewrite(tmp_path, tmp_path / "scans.csv", entries, {}, {"version": version}, images)

    check_saving(tmp_path, "cohort.json", save)


def test_one_scan_of_a_cohort(tmp_path, monkeypatch):
    """A file that is open is an `InputError`, which costs only this scan."""
    monkeypatch.setattr(cohorts, "read_entry", lambda entry: entry)
    monkeypatch.setattr(cohorts, "fingerprint", str)
    monkeypatch.setattr(cohorts, "_preview", lambda made: bytes([made.report()["version"]]))
    omitted = [*computed(1).report()["omitted"], "page"]
    task = cohorts.MemberTask(SimpleNamespace(register=Recorded, made_with={}), omitted)
    check_saving(tmp_path, "report.json", lambda version: task((version, tmp_path, f"stamp {version}")))


def test_template(tmp_path, monkeypatch):
    monkeypatch.setattr(templates, "Planes", lambda *_: SimpleNamespace(scan=lambda *_: None))
    monkeypatch.setattr(templates.html, "render", lambda *_, report, **__: str(report))
    for version in (1, 2):
        registration(version).save(tmp_path / str(version))

    def save(version):
        average = tmp_path / str(version) / "warped.nii.gz"
        templates._write(tmp_path / "out", average, average, {"version": version})

    check_saving(tmp_path / "out", "template.json", save)


@pytest.mark.usefixtures("_tiny_changes")
@pytest.mark.parametrize("save", [morphometry, inspection, lambda folder, version: change(version).save(folder)])
def test_a_folder_whose_report_version_0_4_deleted_before_a_kill_is_not_refused(tmp_path, save):
    """That version wrote each file as .NAME.partial, deleted the report, and then renamed them, the report last."""
    save(tmp_path, 1)
    whole = content(tmp_path)
    (tmp_path / "report.json").rename(tmp_path / ".report.json.partial")
    (tmp_path / f".{min(whole)}.partial").write_text("newer")
    save(tmp_path, 1)
    assert content(tmp_path) == whole


def test_a_report_that_version_0_4_never_finished_claims_no_file(tmp_path):
    (tmp_path / ".report.json.partial").touch()
    (tmp_path / "regions.nii.gz").write_text("mine")
    with pytest.raises(InputError, match="not part of"):
        change_folder.check_destination(tmp_path, [])


def test_reading_a_result_writes_nothing(a_result_folder):
    changes = []
    with before_each_step(lambda _event, arguments: changes.append(str(arguments[0]))):
        cictm.apply(a_result_folder, [[0, 0, 0]])
    assert not [path for path in changes if path.startswith(str(a_result_folder))]
