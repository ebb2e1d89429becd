"""Second visits with a known change, made with SimpleITK and SciPy alone.

A *change* is a displacement field (LPS mm) on the scan's grid, from the later anatomy to the earlier.
"""

import numpy as np
import SimpleITK as sitk
import spoiling
from scipy import ndimage
from spoiling import array, like

FLUID, VENTRICLES = (4, 11, 15, 46, 49, 50, 51, 52), (4, 49, 50, 51, 52)  # in the labels of oasis and ixi


def visit(image, change=None, degrees=0, shift=(0, 0, 0), scale=1.0, noise=0.02, seed=0, order=1, fill=True):
    """Interpolated once, with Rician noise in shares of bright tissue, which may `fill` an empty background."""
    steps = [spoiling.motion(image, degrees, shift=shift, scale=1 / scale)]
    if change is not None:
        steps.insert(0, sitk.DisplacementFieldTransform(sitk.Image(change)))
    padded, whole = sitk.ConstantPad(image, [6] * 3, [6] * 3), sitk.CompositeTransform(steps)
    values = array(sitk.Resample(padded, padded, whole, sitk.sitkLinear if order == 1 else sitk.sitkBSpline))
    sigma = np.float32(noise * np.percentile(values[values > values.mean()], 90))
    real, imaginary = sigma * np.random.default_rng(seed).standard_normal((2, *values.shape), np.float32)
    inside = fill or array(sitk.Resample(padded != 0, padded, whole, sitk.sitkNearestNeighbor))
    return like(np.hypot(values + real, imaginary) * inside, padded)


def _field(vectors, image):
    field = sitk.GetImageFromArray(vectors, isVector=True)
    field.CopyInformation(image)
    return field


def shrunk_in_skull(labels, percent, falloff_mm):
    """The labelled brain scales about its middle, and the movement dies away within `falloff_mm` of its outline."""
    points, spacing = spoiling.points(labels), labels.GetSpacing()[::-1]
    grown = ndimage.distance_transform_edt(array(labels) == 0, spacing) <= 6
    brain = ndimage.distance_transform_edt(ndimage.binary_fill_holes(grown), spacing) > 5
    share = np.cos(np.pi / 2 * np.minimum(ndimage.distance_transform_edt(~brain, spacing) / falloff_mm, 1)) ** 2
    return _field((points - points[brain].mean(axis=0)) * np.expm1(-percent / 300) * share[..., None], labels)


def shrunk_around(image, point, percent, sigma_mm):
    """By `percent` at a point, and less by a Gaussian of the distance. Further out, tissue stretches to make up."""
    offsets = spoiling.points(image) - point
    share = np.exp(-np.square(offsets).sum(axis=-1, keepdims=True) / (2 * sigma_mm**2))
    return _field(offsets * np.expm1(-percent / 300) * share, image)


def receded(labels, region, millimetres, sigma_mm):
    """The surface of a boolean [z, y, x] region moves inwards, and takes the nearest `sigma_mm` along."""
    spacing = np.array(labels.GetSpacing()[::-1])
    slopes = np.stack(np.gradient(ndimage.gaussian_filter(region.astype(float), sigma_mm / spacing), *spacing), -1)
    outwards = -slopes[..., ::-1] @ np.reshape(labels.GetDirection(), (3, 3)).T
    return _field(outwards * millimetres * sigma_mm * np.sqrt(2 * np.pi), labels)


def true_change(change, region):
    """100·ln(after/before) of a boolean [z, y, x] region, by its volume after warping."""
    before = like(region, change)
    after = sitk.Resample(before, before, sitk.DisplacementFieldTransform(sitk.Image(change)))
    return 100 * np.log(array(after).sum(dtype=float) / region.sum())
