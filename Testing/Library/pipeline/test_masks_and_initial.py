"""What users can add to a registration: regions to leave out, and a transform to start from."""

import numpy as np
import pytest
import SimpleITK as sitk

import cictm
import synthetic
from synthetic import brain_points, distances, like, through, world_points

GRID = synthetic.oblique_grid((1.9, 2.0, 2.2), (8, 12, -10))
BRAIN = synthetic.moved(sitk.Transform(), GRID)
LESION = np.array([24.0, 14.0, 22.0])  # LPS mm, beside a ventricle


def ball(grid, radius, centre=LESION):
    return like((distances(world_points(grid), centre) < radius).astype(np.uint8), grid)


def test_an_excluded_mass_keeps_its_volume_although_it_has_pushed_the_tissue_aside():
    def inwards(points):
        return -0.3 * (points - LESION) * np.exp(-((distances(points, LESION)[..., None] / 25) ** 2))

    pushed, mass = synthetic.moved(synthetic.field_transform(inwards), GRID), ball(GRID, 12)
    result = cictm.register(BRAIN, sitk.Mask(pushed, mass == 0, 40), moving_exclude=mass)
    corners = LESION + 9 * np.vstack([np.eye(3), -np.eye(3)])
    landed = through(result.inverse, corners)
    np.testing.assert_allclose(distances(landed[:3], landed[3:]), 18, rtol=0.05)  # the tissue would make it 13
    assert result.report["quality"]["coverage"] == 1
    assert result.report["moving"]["excluded_ml"] == pytest.approx(4 / 3 * np.pi * 1.2**3, rel=0.1)


def test_an_excluded_lesion_keeps_its_place_and_is_not_part_of_the_registered_region():
    scans = {"fixed": sitk.Mask(BRAIN, ball(GRID, 12) == 0, 40), "moving": BRAIN}
    exclude = 255 * ball(synthetic.oblique_grid((0.7, 0.7, 2.5), (30, 0, 5), (50, 50, 50), LESION), 13)
    plain, masked = (cictm.register(**scans, **more) for more in ({}, {"fixed_exclude": exclude}))
    rim = LESION + 12 * np.vstack([np.eye(3), -np.eye(3)])
    assert distances(through(plain.forward, rim), rim).max() > 1
    assert distances(through(masked.forward, rim), rim).max() < 0.3
    assert masked.report["verdict"] == "pass"
    assert "left out" in masked.report["methods"]

    deformation_qc = masked.outputs.deformation_qc
    centre = tuple(np.round(deformation_qc.grid.inverse @ [*LESION, 1]).astype(int)[2::-1])
    assert deformation_qc.in_fixed[centre]
    assert not deformation_qc.registered(deformation_qc.grid)[centre]
    worst = next(place for place in plain.report["places"] if place["kind"] == "mismatch")
    assert distances(LESION, worst["point_lps"]) < 15
    assert not [place for place in masked.report["places"] if place["kind"] == "mismatch"]


@pytest.mark.parametrize(
    ("exclude", "words"),
    [
        (BRAIN > 0, "covers most of the brain"),
        (ball(synthetic.oblique_grid((2, 2, 2), (0, 0, 0), 30, 400), 9, 400), "lies outside"),
    ],
)
def test_an_exclusion_mask_that_cannot_be_meant_is_refused(exclude, words):
    with pytest.raises(cictm.InputError, match=f"{words}.* the moving scan"):
        cictm.register(BRAIN, BRAIN, "rigid", moving_exclude=exclude)


def test_a_starting_transform_places_a_piece_that_is_not_found_without_it(tmp_path):
    truth = synthetic.linear_map(synthetic.rotation(40, -35, 50), (20, -10, 15))  # moving to fixed points
    centre = truth.GetInverse().TransformPoint((25.0, 30.0, 25.0))
    piece = synthetic.moved(truth, synthetic.oblique_grid((1.5, 1.5, 2.0), (0, 0, 0), (50, 60, 44), np.array(centre)))
    rough = synthetic.linear_map(synthetic.rotation(43, -32, 47), (22, -12, 13)).GetInverse()
    sitk.WriteTransform(rough, tmp_path / "start.mat")
    points = np.array([25.0, 30.0, 25.0]) + 15 * np.eye(3)

    def error(**options):
        result = cictm.register(BRAIN, piece, "rigid", **options)
        return distances(through(truth, through(result.forward, points)), points).max()

    assert error() > 10
    assert error(initial=tmp_path / "start.mat") < 1


def test_a_wrong_starting_transform_does_not_spoil_a_pair_that_needs_none():
    wrong = synthetic.linear_map(synthetic.rotation(90, 0, 60), (30, 0, 0))
    result, points = cictm.register(BRAIN, BRAIN, "affine", initial=wrong), brain_points()
    assert distances(through(result.forward, points), points).max() < 0.2
    assert result.report["settings"]["initial"]


@pytest.mark.parametrize(
    ("initial", "words"),
    [
        (sitk.AffineTransform(2), "in 3D"),
        (sitk.BSplineTransform(3), "rigid or affine"),
        (sitk.ScaleTransform(3, (-1, 1, 1)), "mirrors"),
        (sitk.ScaleTransform(3, (1000, 1000, 1000)), "stretches"),
        ("absent.tfm", "does not exist"),
        (__file__, "cannot be read"),
    ],
)
def test_an_unusable_starting_transform_is_refused(initial, words):
    with pytest.raises(cictm.InputError, match=f"The starting transform .*{words}"):
        cictm.register(BRAIN, BRAIN, initial=initial)
