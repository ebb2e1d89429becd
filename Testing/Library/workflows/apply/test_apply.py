"""Carrying images and points across, against SimpleITK with the saved fields and against Slicer's own files."""

import json
import os
import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from typer.testing import CliRunner
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

import cictm
import synthetic
from cictm.__main__ import app
from cictm.workflows.apply import run
from synthetic import distances

GRID = synthetic.oblique_grid((2.1, 2.6, 3.1), (25, 10, -40), extent=(120, 130, 110), flips=(1, -1, 1))
VALUES = np.array([0, 2, 41, 1035, 614454277, 2**53 + 1])
POINTS = synthetic.brain_points(40)
NOISE = np.random.default_rng(0).random(GRID.GetSize()[::-1])
HEAD = 30 * NOISE + 1000 * (distances(synthetic.world_points(GRID), synthetic.BRAIN_CENTRE) < 70)


def saved(folder, name):
    return sitk.DisplacementFieldTransform(sitk.ReadImage(folder / f"{name}.nii.gz", sitk.sitkVectorFloat64))


@pytest.fixture(scope="module")
def forward(a_result_folder):
    return saved(a_result_folder, "forward")


def parcels(values, grid=GRID):
    z, y, x = np.indices(grid.GetSize()[::-1]) // 6
    return synthetic.like(values[(x + 2 * y + 3 * z) % len(values)], grid)


def linked(folder, copy, without=()):
    """A result folder whose files may be removed or replaced."""
    return shutil.copytree(folder, copy, copy_function=os.link, ignore=shutil.ignore_patterns(*without))


def assert_same_grid(image, other):
    assert image.GetSize() == other.GetSize()
    for part in ("GetOrigin", "GetSpacing", "GetDirection"):
        np.testing.assert_allclose(getattr(image, part)(), getattr(other, part)(), atol=1e-4)


def test_a_scan_is_resampled_as_by_simpleitk_from_the_few_files_needed(a_pair, a_result_folder, forward, tmp_path):
    folder = linked(a_result_folder, tmp_path / "result", ["inverse*", "warped*", "log_*", "displacement*"])
    scan = sitk.ReadImage(a_pair.moving)
    scan.SetMetaData("PatientName", "Doe")
    sitk.WriteImage(scan, tmp_path / "scan.nrrd")
    cictm.apply(folder, tmp_path / "scan.nrrd", tmp_path / "new 脳" / "out.nrrd")
    written, fixed = sitk.ReadImage(tmp_path / "new 脳" / "out.nrrd"), sitk.ReadImage(a_pair.fixed)
    assert_same_grid(written, fixed)
    expected = sitk.Resample(scan, fixed, forward, outputPixelType=sitk.sitkFloat32)
    np.testing.assert_allclose(sitk.GetArrayViewFromImage(written), sitk.GetArrayViewFromImage(expected), atol=0.5)
    assert b"Doe" not in (tmp_path / "new 脳" / "out.nrrd").read_bytes()


@pytest.mark.parametrize(("suffix", "kind"), [(".nii.gz", np.int64), (".nrrd", np.uint32), (".mha", np.uint64)])
def test_labels_keep_their_values_and_type_even_unannounced(a_pair, a_result, tmp_path, suffix, kind):
    labels = parcels(VALUES[np.iinfo(kind).max >= VALUES].astype(kind))
    applied = cictm.apply(a_result, labels, tmp_path / f"脳{suffix}", inverse=True)
    written = sitk.ReadImage(tmp_path / f"脳{suffix}")
    moving = sitk.ReadImage(a_pair.moving)
    assert_same_grid(written, moving)
    voxels = sitk.GetArrayFromImage(written)
    assert voxels.dtype == kind
    assert set(np.unique(voxels).tolist()) == set(np.unique(sitk.GetArrayViewFromImage(labels)).tolist())
    ranks = parcels(np.arange(len(np.unique(voxels)), dtype=np.uint8))  # ITK would take large labels through a float
    expected = sitk.GetArrayFromImage(sitk.Resample(ranks, moving, a_result.inverse, sitk.sitkNearestNeighbor))
    assert np.mean(voxels != VALUES.astype(kind)[expected]) < 1e-4
    assert np.array_equal(sitk.GetArrayViewFromImage(applied.image), voxels)
    assert "looks like a label map" in applied.notices[0]


def carried(result, voxels, **options):
    return sitk.GetArrayFromImage(cictm.apply(result, synthetic.like(voxels, GRID), **options).image)


@pytest.fixture(scope="module")
def resampled(a_result):
    """By SimpleITK, from `GRID`, with NaN beyond it."""

    def resample(voxels, interpolator):
        image = synthetic.like(voxels.astype(np.float32), GRID)
        return sitk.GetArrayFromImage(sitk.Resample(image, a_result.fixed_mask, a_result.forward, interpolator, np.nan))

    return resample


def test_a_mask_is_blended_only_when_asked(a_result):
    voxels = carried(a_result, sitk.GetArrayFromImage(parcels(np.array([0, 0, 1], np.uint8))), labels=False)
    assert np.isfinite(voxels).all()
    assert np.any((voxels > 0.4) & (voxels < 0.6))


def test_labels_that_nibabel_rescaled_come_out_as_their_whole_numbers(a_result, tmp_path):
    labels = parcels(np.array([0, 4, 17, 53, 207], np.int16))
    sitk.WriteImage(labels, tmp_path / "labels.nii")
    image = nib.load(tmp_path / "labels.nii")
    nib.save(nib.Nifti1Image(image.get_fdata(), image.affine, image.header), tmp_path / "resaved.nii")
    expected = sitk.GetArrayFromImage(cictm.apply(a_result, tmp_path / "labels.nii").image)
    for announced in (None, True):
        applied = cictm.apply(a_result, tmp_path / "resaved.nii", labels=announced)
        np.testing.assert_array_equal(sitk.GetArrayViewFromImage(applied.image), expected)


def test_nan_stays_missing_where_it_was_and_is_not_blended(a_result, resampled):
    present = sitk.GetArrayFromImage(parcels(np.array([0, 1, 0], np.uint8))) > 0
    p_values = np.where(present, 0.5 + 0.2 * NOISE, np.nan)
    voxels = carried(a_result, p_values)
    known = np.isfinite(voxels)
    assert np.mean(known != (resampled(present, sitk.sitkNearestNeighbor) == 1)) < 1e-4
    weighted, weights = (resampled(each, sitk.sitkLinear)[known] for each in (np.nan_to_num(p_values), present))
    assert np.nanmax(np.abs(voxels[known] - weighted / weights)) < 1e-3
    np.testing.assert_array_equal(carried(a_result, p_values, fill=1), np.nan_to_num(voxels, nan=1))
    mask = carried(a_result, np.where(present, 60, np.nan))
    np.testing.assert_array_equal(mask, np.where(known, 60, np.nan))


@pytest.mark.parametrize(
    ("voxels", "options", "fill"),
    [
        pytest.param(HEAD.astype(np.int16), {}, 0, id="MRI"),
        pytest.param((HEAD - 1024).astype(np.int16), {}, np.nan, id="CT"),
        pytest.param((HEAD - 1024).astype(np.int16), {"fill": -1024}, -1024, id="CT with air"),
        pytest.param(-1 - HEAD, {}, np.nan, id="negative"),
        pytest.param(NOISE, {}, np.nan, id="p values"),
        pytest.param(4 * NOISE - 2, {}, np.nan, id="z scores"),
    ],
)
def test_beyond_the_input_is_0_only_where_that_means_nothing(a_result, resampled, voxels, options, fill):
    expected = np.nan_to_num(resampled(voxels, sitk.sitkLinear), nan=fill)
    agree = np.isclose(carried(a_result, voxels, **options), expected, atol=1e-3 * np.ptp(voxels), equal_nan=True)
    assert np.mean(~agree) < 1e-4


@pytest.mark.parametrize(
    ("given", "options", "cause"),
    [
        (parcels(np.arange(3, dtype=np.uint8)), {"fill": np.nan}, "uint8, which has no value nan"),
        (parcels(np.arange(3, dtype=np.uint8)), {"fill": -1}, "uint8, which has no value -1"),
        (GRID, {"fill": "air"}, "must be a number"),
        (GRID, {"frame": "ras"}, "--frame is for points"),
        (POINTS, {"fill": 0}, "--fill is for images"),
        (POINTS, {"frame": "mni"}, "lps or ras"),
        (POINTS, {"output": "sub-01_space-ScanRAS_electrodes.csv"}, "says otherwise"),
    ],
)
def test_options_that_do_not_fit_the_input_are_refused(a_result, given, options, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(cictm.InputError, match=cause):
        cictm.apply(a_result, given, **options)


def test_an_atlas_sent_the_wrong_way_is_named_on_any_grid_and_a_whole_head_gets_no_notice(a_result):
    grid = synthetic.oblique_grid((4.0, 4.0, 4.0), (3, 0, 0), extent=(300, 300, 300))
    atlas = sitk.Resample(a_result.fixed_mask, grid, sitk.Transform(), sitk.sitkNearestNeighbor)
    assert cictm.apply(a_result, atlas, labels=True, inverse=True).notices == []
    head = synthetic.like(np.random.default_rng(0).random(grid.GetSize()) ** 20, grid)
    assert cictm.apply(a_result, head).notices == []
    wrong = [
        (atlas, False, "add --inverse"),
        (a_result.fixed_mask[50:80, 50:80, 40:60], False, "add --inverse"),
        (a_result.moving_mask, True, "leave out --inverse"),
    ]
    for image, inverse, remedy in wrong:
        with pytest.warns(UserWarning, match=f"wrong direction.*{remedy}"):
            assert "wrong direction" in cictm.apply(a_result, image, inverse=inverse).notices[0]


def test_mni_coordinates_sent_into_mni_space_are_named(a_result_folder, tmp_path):
    folder = linked(a_result_folder, tmp_path / "result", ["fixed_mask*"])
    sitk.WriteImage(synthetic.template() > 0, folder / "fixed_mask.nii.gz")
    (tmp_path / "peaks.csv").write_text("mni_x,mni_y,mni_z\n-25,-20,-15\n")
    assert len(cictm.apply(folder, tmp_path / "peaks.csv", inverse=True).notices) == 1
    with pytest.warns(UserWarning, match="wrong direction"):
        cictm.apply(folder, tmp_path / "peaks.csv")


def test_what_is_cut_off_or_outside_the_brain_is_told(a_result):
    grid = synthetic.oblique_grid((3.0, 3.0, 3.0), (0, 0, 0), extent=(400, 60, 60))
    where = synthetic.world_points(grid)
    offsets = where[..., 0] - synthetic.BRAIN_CENTRE[0]
    labels = np.select([np.abs(offsets) < 9, (offsets > 170) & (offsets < 176)], [5, 614454277]).astype(np.int32)
    assert cictm.apply(a_result, synthetic.like(labels, grid), labels=True).notices == [
        "1 of 2 labels are missing (614454277): too small for the new voxels, or cut off.",
        "25 % of it lies outside the registered brain, where positions are only approximate.",
        "25 % of it falls beyond the fixed scan, and was cut off.",
    ]
    with pytest.raises(cictm.InputError, match="wholly outside the moving scan"):
        cictm.apply(a_result, synthetic.like(labels * (labels > 5), grid))


def test_points_follow_the_anatomy_both_ways(a_pair, a_result, a_result_folder, forward):
    on_moving = cictm.apply(a_result_folder, POINTS, inverse=True).points
    np.testing.assert_allclose(on_moving, synthetic.through(forward, POINTS), atol=1e-3)
    assert distances(synthetic.through(a_pair.truth, on_moving), POINTS).mean() < 1
    back = cictm.apply(a_result, [*on_moving, (500, 0, 0)])
    assert distances(back.points[:-1], POINTS).max() < 0.2
    np.testing.assert_allclose(back.points[-1], a_result.inverse.TransformPoint((500, 0, 0)), atol=1e-3)
    assert "1 of 41 points lie outside the moving scan" in back.notices[1]


def in_slicer(kind, storage, path):
    scene = slicer.vtkMRMLScene()
    node, storage = scene.AddNode(kind()), scene.AddNode(storage())
    storage.SetFileName(str(path))
    return scene, node, storage


@pytest.mark.parametrize("frame", ["LPS", "RAS"])
@pytest.mark.parametrize("suffix", [".mrk.json", ".fcsv"])
def test_markups_that_slicer_wrote_load_in_slicer_at_the_right_place(a_result, tmp_path, frame, suffix):
    storage = slicer.vtkMRMLMarkupsFiducialStorageNode if suffix == ".fcsv" else slicer.vtkMRMLMarkupsJsonStorageNode
    _scene, node, writer = in_slicer(slicer.vtkMRMLMarkupsFiducialNode, storage, tmp_path / f"in{suffix}")
    for point in POINTS[:3]:
        node.AddControlPoint(point * [-1, -1, 1], 'Köln, "left"')
    node.UnsetNthControlPointPosition(2)
    writer.SetCoordinateSystem(getattr(writer, f"CoordinateSystem{frame}"))
    assert writer.WriteData(node)
    notices = cictm.apply(a_result, tmp_path / f"in{suffix}", tmp_path / f"out{suffix}").notices
    assert frame in notices[0]
    _scene, node, reader = in_slicer(slicer.vtkMRMLMarkupsFiducialNode, storage, tmp_path / f"out{suffix}")
    assert reader.ReadData(node)
    loaded = np.array([node.GetNthControlPointPosition(n) for n in range(2)]) * [-1, -1, 1]
    np.testing.assert_allclose(loaded, synthetic.through(a_result.inverse, POINTS[:2]), atol=2e-3)
    assert node.GetNthControlPointLabel(1) == 'Köln, "left"'
    assert node.GetNthControlPointPositionStatus(2) == node.PositionUndefined


@pytest.mark.parametrize("comments", ["", "# Markups fiducial file version = 4.6\n"])
def test_an_fcsv_that_names_no_frame_is_read_as_slicer_reads_it(a_result, tmp_path, comments):
    (tmp_path / "in.fcsv").write_text(comments + "LH,-25,-20,-15,1,1\n")
    cictm.apply(a_result, tmp_path / "in.fcsv", tmp_path / "out.fcsv")
    lps = {}
    for name in ("in", "out"):
        kinds = slicer.vtkMRMLMarkupsFiducialNode, slicer.vtkMRMLMarkupsFiducialStorageNode
        _scene, node, reader = in_slicer(*kinds, tmp_path / f"{name}.fcsv")
        assert reader.ReadData(node)
        lps[name] = np.array(node.GetNthControlPointPosition(0)) * [-1, -1, 1]
    np.testing.assert_allclose(lps["out"], a_result.inverse.TransformPoint(lps["in"]), atol=2e-3)


def test_small_overlapping_segments_keep_their_names_colours_and_places(a_result, tmp_path):
    kinds = slicer.vtkMRMLSegmentationNode, slicer.vtkMRMLSegmentationStorageNode
    _scene, node, writer = in_slicer(*kinds, tmp_path / "in.seg.nrrd")
    starts = {"tümor": 0, "a\\b": 4}
    for name, start in starts.items():
        voxels, image, segment = np.zeros((14, 14, 14), np.uint8), slicer.vtkOrientedImageData(), slicer.vtkSegment()
        voxels[2:12, 2:12, start : start + 10] = 1
        image.SetDimensions(14, 14, 14)
        image.GetPointData().SetScalars(numpy_to_vtk(voxels.ravel(), deep=True))
        segment.SetName(name)
        segment.SetColor(0.25, start / 8, 1)
        segment.AddRepresentation("Binary labelmap", image)
        node.GetSegmentation().AddSegment(segment)
    assert writer.WriteData(node)
    with pytest.raises(cictm.InputError, match="overlap"):
        cictm.apply(a_result, tmp_path / "in.seg.nrrd", tmp_path / "out.nii")
    cictm.apply(a_result, tmp_path / "in.seg.nrrd", tmp_path / "out.seg.nrrd")
    _scene, node, reader = in_slicer(*kinds, tmp_path / "out.seg.nrrd")
    assert reader.ReadData(node)
    for n, (name, start) in enumerate(starts.items()):
        segment = node.GetSegmentation().GetNthSegment(n)
        assert segment.GetName() == name
        assert segment.GetColor() == (0.25, start / 8, 1)
        image = segment.GetRepresentation("Binary labelmap")
        voxels = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])
        index = np.argwhere(voxels == segment.GetLabelValue()).mean(axis=0)[::-1] + image.GetExtent()[::2]
        centre = a_result.fixed_mask.TransformContinuousIndexToPhysicalPoint(index)
        assert distances(np.array(centre), a_result.inverse.TransformPoint((-4.5 - start, -6.5, 6.5))) < 0.7


def test_nothing_that_must_stay_is_overwritten_and_a_failed_write_leaves_the_old_file(
    a_result, a_result_folder, tmp_path, monkeypatch
):
    folder, scan = linked(a_result_folder, tmp_path / "result"), tmp_path / "scan.nii"
    sitk.WriteImage(parcels(VALUES), scan)
    os.link(scan, tmp_path / "twin.nii")
    refused = {
        tmp_path / "twin.nii": "overwrite the input",
        folder / "warped.nii.gz": "belongs to the result",
        folder / "forward.nii": "belongs to the result",
        scan / "out.nii": "is a file",
        tmp_path / "out.csv": "must end in .nii.gz",
    }
    for output, words in refused.items():
        with pytest.raises(cictm.InputError, match=words):
            cictm.apply(folder, scan, output)

    def disk_full(_voxels, _grid, file, *_others):
        file.write(b"half")
        raise OSError

    monkeypatch.setattr(run, "write_image", disk_full)
    (tmp_path / "out.nii").write_text("old")
    with pytest.raises(OSError):  # noqa: PT011
        cictm.apply(a_result, scan, tmp_path / "out.nii")
    assert (tmp_path / "out.nii").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"result", "scan.nii", "twin.nii", "out.nii"}


def command(folder, given, output, *options):
    paths = ["--registration", str(folder), "--input", str(given), "--output", output]
    return CliRunner().invoke(app, ["apply", *paths, *options])


def test_the_command_asks_for_a_tables_frame_and_takes_it(a_result, a_result_folder, tmp_path):
    (tmp_path / "in.csv").write_text("x,y,z\n-25,-20,-15\n")
    arguments = a_result_folder, tmp_path / "in.csv", str(tmp_path / "out.csv")
    refused = command(*arguments)
    assert refused.exit_code == 2
    assert "--frame ras" in refused.output
    assert command(*arguments, "--frame", "RAS").exit_code == 0
    expected = np.multiply(a_result.inverse.TransformPoint((25, 20, -15)), [-1, -1, 1])
    np.testing.assert_allclose(np.loadtxt(tmp_path / "out.csv", delimiter=",", skiprows=1), expected, atol=1e-3)
    np.testing.assert_allclose(cictm.apply(a_result, (-25, -20, -15), frame="ras").points, [expected], atol=1e-3)


def test_a_failed_registration_is_applied_with_a_warning_and_status_3(a_result, a_result_folder, tmp_path):
    folder = linked(a_result_folder, tmp_path / "result", ["report.json"])
    (folder / "report.json").write_text(json.dumps(a_result.report | {"verdict": "fail", "reasons": ["It folds."]}))
    (tmp_path / "in.csv").write_text("name,r,a,s\nAC,1,2,3\n")
    with pytest.warns(UserWarning, match="failed its checks. It folds."):
        outcome = command(folder, tmp_path / "in.csv", str(tmp_path / "out.tsv"))
    assert outcome.exit_code == 3
    assert outcome.output.startswith("Do not use this: the registration failed its checks.\n  It folds.")
    written = np.loadtxt(tmp_path / "out.tsv", delimiter="\t", skiprows=1, usecols=(1, 2, 3))
    np.testing.assert_allclose(written * [-1, -1, 1], a_result.inverse.TransformPoint((-1, -2, 3)), atol=1e-3)


@pytest.mark.parametrize("damage", ["cut", "flipped bit", "not a field", "no report"])
def test_a_damaged_result_gets_one_line_and_status_2(a_result_folder, tmp_path, damage):
    folder = linked(a_result_folder, tmp_path / "result", ["report.json" if damage == "no report" else "inverse*"])
    whole = (a_result_folder / "inverse.nii.gz").read_bytes()
    if damage == "not a field":
        nib.save(nib.Nifti1Image(np.zeros((9, 9, 9), np.float32), np.eye(4)), folder / "inverse.nii.gz")
    elif damage != "no report":
        flipped = whole[:-6] + bytes([whole[-6] ^ 1]) + whole[-5:]
        (folder / "inverse.nii.gz").write_bytes(whole[:100_000] if damage == "cut" else flipped)
    (tmp_path / "in.csv").write_text("l,p,s\n1,2,3\n")
    outcome = command(folder, tmp_path / "in.csv", str(tmp_path / "out.csv"))
    (line,) = outcome.output.splitlines()
    assert outcome.exit_code == 2
    assert ("holds no result" if damage == "no report" else "damaged files") in line
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize("given", [[[1, 2]], [[1, 2, np.nan]], np.zeros((4, 4, 3)), [[1, 2, 3], [1]], None])
def test_an_array_that_is_not_points_is_refused(a_result_folder, given):
    with pytest.raises(cictm.InputError, match="n x 3 array"):
        cictm.apply(a_result_folder, given)
