"""NIfTI outputs name the world space of the scan that they lie on, by its sform_code and qform_code."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

import cictm
from cictm.geometry.affines import RAS_TO_LPS
from cictm.geometry.grid import AVERAGE
from cictm.geometry.volume import Volume
from cictm.io import itk
from cictm.io.image_writing import write_image
from cictm.io.images import read_grid, read_voxels
from cictm.workflows.morphometry.smoothing import Smoother
from small_scans import SCAN, VOXELS


def codes_in(path):
    header = nib.load(path).header
    return int(header["sform_code"]), int(header["qform_code"])


def written_on(grid, path, intent=""):
    with path.open("wb") as file:
        write_image(np.zeros(grid.shape, np.uint8), grid, file, path.name, intent=intent)
    return path


@pytest.mark.parametrize(
    ("given", "expected"), [((4, 4), (4, 4)), ((4, 0), (4, 4)), ((0, 3), (3, 3)), ((2, 1), (2, 1))]
)
def test_grids_derived_from_a_scan_are_written_with_its_codes(tmp_path, given, expected):
    image = nib.Nifti1Image(VOXELS.T, None)
    image.set_sform(RAS_TO_LPS @ itk.grid_of(SCAN).matrix, given[0])
    image.set_qform(RAS_TO_LPS @ itk.grid_of(SCAN).matrix, given[1])
    nib.save(image, path := tmp_path / "scan.nii")
    for source in (path, image, sitk.ReadImage(path)):
        grid = read_grid(source, "scan")
        for derived in (grid, grid.field_grid(), grid.with_spacing(5), grid.window([1, 1, 1], [5, 5, 5])):
            assert codes_in(written_on(derived, tmp_path / "output.nii")) == expected


def test_the_bundled_template_is_in_mni152_and_a_studys_template_is_not(tmp_path):
    grid = read_grid("mni152", "scan").with_spacing(9)
    assert codes_in(written_on(grid, tmp_path / "a.nii")) == (4, 4)
    assert codes_in(written_on(grid, tmp_path / "a.nii", AVERAGE)) == (2, 2)


def test_a_results_images_keep_the_codes_of_their_own_scan(tmp_path):
    head, grid = read_voxels("mni152", "scan")
    sheared = RAS_TO_LPS @ grid.matrix @ (np.diag([4, 4, 4, 1]) + 0.1 * np.eye(4, k=1))
    scans = [nib.Nifti1Image(head[::4, ::4, ::4].T, sheared) for _ in range(2)]
    scans[0].set_sform(sheared, "mni")
    scans[1].set_sform(sheared, "talairach")
    result = cictm.register(*scans, method="rigid", lazy=True)
    result.save(tmp_path / "result")
    cictm.load(tmp_path / "result").save(tmp_path / "again")
    for folder in (tmp_path / "result", tmp_path / "again"):
        found = {path.name.partition(".")[0]: codes_in(path) for path in folder.glob("*.nii.gz")}
        assert found.pop("inverse") == found.pop("moving_mask") == (3, 3)
        assert set(found.values()) == {(4, 4)}
    cictm.apply(tmp_path / "again", scans[1], tmp_path / "applied.nii")
    assert codes_in(tmp_path / "applied.nii") == (4, 4)
    cictm.inspect(sitk.AffineTransform(3), scans[0], tmp_path / "inspection")
    assert {codes_in(path) for path in (tmp_path / "inspection").glob("*.nii.gz")} == {(4, 4)}


def test_the_maps_of_morphometry_keep_the_codes_of_the_fixed_brain(tmp_path):
    grid = read_grid("mni152", "scan").with_spacing(9)
    smoother = Smoother(Volume.from_array(np.ones(grid.shape), grid), fwhm=20, voxel_size=18)
    assert codes_in(written_on(smoother.grid, tmp_path / "t.nii")) == (4, 4)
