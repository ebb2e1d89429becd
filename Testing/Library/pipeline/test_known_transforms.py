"""`cictm.register` against known answers, on oblique, anisotropic grids that differ between the scans."""

import numpy as np
import pytest
import SimpleITK as sitk
import torch

import cictm
import synthetic
from cictm.geometry.pyramid import Pyramid
from cictm.runtime import devices
from synthetic import brain_points, distances, through, values_at

FIXED_GRID = synthetic.oblique_grid((1.1, 1.4, 1.8), (8, 12, -10))
MOVING_GRID = synthetic.oblique_grid((1.6, 1.2, 1.3), (-15, 5, 100), (250, 230, 220), flips=(1, -1, 1))
FIXED = synthetic.moved(sitk.Transform(), FIXED_GRID)


def error(result, truth, points=None):
    """The mean distance in mm between where fixed points are sent and where they belong."""
    points = brain_points() if points is None else points
    return distances(through(truth, through(result.forward, points)), points).mean()


def test_each_method_improves_on_the_one_before(a_pair, a_result):
    rigid, affine, network = (
        error(cictm.register(a_pair.fixed, a_pair.moving, method), a_pair.truth)
        for method in ("rigid", "affine", "network")
    )
    assert rigid > affine > 1.2 * network
    assert error(a_result, a_pair.truth) < min(0.6, network)
    assert a_result.report["verdict"] == "pass"
    assert a_result.report["quality"]["folded_voxels"] == 0


def test_refinement_works_without_the_network(a_pair):
    result = cictm.register(a_pair.fixed, a_pair.moving, weights="none")
    assert error(result, a_pair.truth) < 0.6
    assert result.report["weights_sha256"] is None
    assert not result.report["anatomy_features"]
    assert "network" not in result.report["seconds"]


def test_swapping_the_scans_swaps_the_transforms(a_pair, a_result):
    swapped, points = cictm.register(a_pair.moving, a_pair.fixed), brain_points()
    assert distances(through(swapped.inverse, points), through(a_result.forward, points)).mean() < 0.01


def test_a_second_run_gives_the_same_transform_and_leaves_inputs_and_threads_alone(a_pair, a_result):
    before = a_pair.fixed.read_bytes(), a_pair.moving.read_bytes(), torch.get_num_threads()
    fractions = []
    again = cictm.register(a_pair.fixed, a_pair.moving, progress=lambda _stage, done: fractions.append(done))
    np.testing.assert_array_equal(through(again.forward, brain_points()), through(a_result.forward, brain_points()))
    assert before == (a_pair.fixed.read_bytes(), a_pair.moving.read_bytes(), torch.get_num_threads())
    assert len(fractions) == len(again.report["seconds"])
    assert fractions[0] == 0
    assert (np.diff([*fractions, 1]) > 0).all()


@pytest.mark.parametrize(("method", "stretch"), [("rigid", [1, 1, 1]), ("affine", [1.1, 0.95, 1.05])])
def test_a_known_linear_map_is_recovered(method, stretch):
    truth = synthetic.linear_map(synthetic.rotation(20, -10, 35) * stretch, (6, -9, 4))
    result = cictm.register(FIXED, synthetic.moved(truth, MOVING_GRID), method)
    assert error(result, truth) < 0.1
    assert result.report["affine_log_volume"] == pytest.approx(
        -np.log(np.prod(stretch)), abs=1e-9 if method == "rigid" else 0.005
    )
    assert not sitk.GetArrayViewFromImage(result.displacement).any()


@pytest.mark.parametrize(("scale", "fixed_order", "moving_order"), [(1.12, "LPS", "RAS"), (0.85, "SAR", "LIA")])
def test_uniform_scaling_gives_three_ln_s_however_the_scans_are_stored(scale, fixed_order, moving_order):
    moving = synthetic.moved(synthetic.linear_map(np.eye(3) / scale), MOVING_GRID)
    result = cictm.register(sitk.DICOMOrient(FIXED, fixed_order), sitk.DICOMOrient(moving, moving_order))
    absolute = values_at(result.log_jacobian, brain_points()) + result.report["affine_log_volume"]
    assert absolute.mean() == pytest.approx(3 * np.log(scale), abs=0.01)
    assert absolute.std() < 0.07  # the two grids blur the anatomy differently


def test_the_same_voxels_at_a_larger_size_give_three_ln_s_everywhere():
    moving = sitk.Image(FIXED)
    moving.SetSpacing(1.1 * np.array(FIXED.GetSpacing()))
    result = cictm.register(FIXED, sitk.DICOMOrient(moving, "ASR"))
    absolute = values_at(result.log_jacobian, brain_points()) + result.report["affine_log_volume"]
    np.testing.assert_allclose(absolute, 3 * np.log(1.1), atol=0.03)


@pytest.mark.parametrize(("shrink", "order"), [(0.12, "RAS"), (-0.1, "PIL")])
def test_a_local_swelling_gives_its_log_jacobian(shrink, order):
    centre = np.array([20.0, 10.0, 15.0])

    def towards_centre(points):
        offsets = points - centre
        return -shrink * offsets * np.exp(-np.sum(offsets**2, axis=-1, keepdims=True) / (2 * 22**2))

    moving = synthetic.moved(synthetic.field_transform(towards_centre), MOVING_GRID)
    result = cictm.register(sitk.DICOMOrient(FIXED, order), moving)
    near = centre + np.random.default_rng(0).uniform(-4, 4, (100, 3))
    found = values_at(result.log_jacobian, near).mean() + result.report["affine_log_volume"]
    assert found == pytest.approx(-3 * np.log(1 - shrink), rel=0.15)


def test_what_overhangs_the_networks_box_is_registered_too():
    grid = synthetic.oblique_grid((1.5, 1.5, 1.5), (0, 0, 0), (170, 200, 290))
    x, y, z = np.moveaxis(synthetic.world_points(grid), -1, 0)
    cord = (np.hypot(x, y - 42) < 9) * (z < -60) * (z > -130) * (150 + 50 * np.sin(z / 3))
    fixed = sitk.Maximum(synthetic.moved(sitk.Transform(), grid), synthetic.like(cord.astype(np.float32), grid))
    truth = synthetic.field_transform(lambda points: np.clip((-70 - points[..., 2:]) / 40, 0, 1) * [4.0, 0, 0])
    result, tip = cictm.register(fixed, synthetic.moved(truth, grid, fixed)), np.array([[0.0, 42, -120]])
    assert error(result, truth, tip) < 2  # of 4 mm
    assert values_at(result.fixed_mask, tip) == 1
    assert values_at(result.warped, tip) == pytest.approx(values_at(fixed, tip), rel=0.2)


def test_a_slab_is_not_stretched_over_the_whole_brain():
    slab = synthetic.moved(sitk.Transform(), synthetic.oblique_grid((1.2, 1.2, 2.0), (5, 0, 10), (190, 220, 70)))
    result = cictm.register(FIXED, slab)
    assert error(result, sitk.Transform()) < 1
    assert result.report["verdict"] == "check"
    assert "low_coverage" in result.report["reason_codes"]


def test_a_part_that_was_filled_with_zeros_is_not_taken_for_atrophy():
    cut = FIXED * synthetic.like((synthetic.world_points(FIXED)[..., 2] < 45).astype(np.float32), FIXED)
    result, points = cictm.register(FIXED, cut), brain_points()
    assert error(result, sitk.Transform(), points[points[:, 2] > 25]) < 1
    assert result.report["quality"]["coverage"] < 0.9


def test_thick_slices_are_not_taken_for_a_change_of_shape():
    result = cictm.register(synthetic.template(), sitk.BinShrink(synthetic.template(), [1, 1, 5]))
    assert error(result, sitk.Transform()) < 0.5  # about 1 mm if the sharper scan is not blurred to match


def test_a_negated_scan_is_aligned_or_not_passed():
    result = cictm.register(FIXED, -FIXED, "affine")
    assert result.report["verdict"] != "pass" or error(result, sitk.Transform()) < 1


def test_noise_never_passes():
    grid = synthetic.oblique_grid((3.0, 3.0, 3.0), (0, 0, 0), (120, 120, 120))
    noise = synthetic.like(np.random.default_rng(0).random(grid.GetSize()[::-1], np.float32), grid)
    report = cictm.register(FIXED, noise).report
    assert report["verdict"] == "fail"
    assert report["reason_codes"] == ["moving_not_a_brain"]
    assert report["reasons"] == ["The moving scan was not recognised as a brain."]


@pytest.mark.parametrize(
    "options",
    [
        {"method": "syn"},
        {"device": "tpu"},
        {"smoothness": 0},
        {"smoothness": np.nan},
        {"threads": 0},
        {"method": "network", "weights": "none"},
    ],
)
def test_a_wrong_option_is_refused_before_any_reading(options):
    with pytest.raises(cictm.InputError, match=f"The (number of )?{next(iter(options))}"):
        cictm.register("absent", "absent", **options)


def test_a_gpu_that_is_listed_but_does_not_work_is_passed_over(monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("this machine's GPU may well work")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    report = cictm.register(FIXED, FIXED, "rigid").report
    assert report["device"] == "cpu"
    assert "failed a trial" in report["device_note"]
    with pytest.raises(cictm.InputError, match="cuda cannot be used"):
        cictm.register(FIXED, FIXED, device="cuda")


def test_a_gpu_that_runs_out_of_memory_hands_over_to_the_cpu(monkeypatch):
    def has_no_room(pyramid, device):
        if device.type != "cpu":
            raise torch.cuda.OutOfMemoryError
        return pyramid

    monkeypatch.setattr(devices, "choose_device", lambda _wanted: (torch.device("meta"), "a stand-in"))
    monkeypatch.setattr(Pyramid, "to", has_no_room)
    result = cictm.register(FIXED, FIXED, "rigid")
    assert result.report["device"] == "cpu"
    assert result.report["device_note"] == devices.OUT_OF_MEMORY
    assert error(result, sitk.Transform()) < 0.01


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_gpu_agrees_with_the_cpu(a_pair, a_result):
    on_cpu, points = cictm.register(a_pair.fixed, a_pair.moving, device="cpu"), brain_points()
    assert a_result.report["device"] == "cuda"
    assert distances(through(on_cpu.forward, points), through(a_result.forward, points)).mean() < 0.1
