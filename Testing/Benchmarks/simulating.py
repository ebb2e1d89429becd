"""Patients' scans that we have no real ones of, made from healthy heads and their labels with SimpleITK and SciPy."""

import numpy as np
import SimpleITK as sitk
import spoiling
from scipy import ndimage
from spoiling import array, like


def as_pet(head, labels):
    """FDG: grey matter four times as bright as white, a faint scalp, 6 mm of blur, noise and 2 mm voxels."""
    values = array(head)
    brain = array(spoiling.stripped(head, labels)) != 0
    bright = values / np.percentile(values[brain], 90)
    uptake = np.where(brain, np.interp(bright, (0.25, 0.5, 0.7, 0.95), (0, 4, 4, 1)), 0.5 * (bright > 0.15))
    counts = np.random.default_rng(0).poisson(3 * uptake)
    return sitk.BinShrink(sitk.SmoothingRecursiveGaussian(like(counts, head), 6 / 2.355), [2] * 3)


def through(image, offsets):
    """The image that shows at x what this one has at x + offsets(x), and that transform. Offsets are [z, y, x, 3]."""
    field = sitk.GetImageFromArray(offsets, isVector=True)
    field.CopyInformation(image)
    transform = sitk.DisplacementFieldTransform(field)
    return sitk.Resample(image, image, transform), transform


def with_epi_distortion(image, millimetres):
    """Pushed along the front-to-back axis above the sinuses, by up to this much, as echo-planar images are."""
    points = spoiling.points(image)
    tissue = points[array(image) > 0]
    sinuses = tissue.mean(axis=0) + np.array([0, -45, -15])
    strength = np.exp(-np.square(points - sinuses).sum(axis=-1) / (2 * 25**2))
    return through(image, millimetres * strength[..., None] * [0, 1, 0])


def with_wider_ventricles(image, labels, millimetres):
    """The lateral ventricles' walls moved out by this much, and the image that marks those ventricles."""
    ventricles = np.isin(array(labels), (51, 52))
    spacing = np.array(image.GetSpacing())
    distance, nearest = ndimage.distance_transform_edt(~ventricles, spacing[::-1], return_indices=True)
    points = spoiling.points(image)
    inwards = (points[tuple(nearest)] - points) / np.maximum(distance, 1e-3)[..., None]
    steps = np.minimum(millimetres * np.exp(-((distance / 30) ** 2)), distance + 1)
    offsets = ndimage.gaussian_filter(inwards * steps[..., None], (1, 1, 1, 0))
    wider, transform = through(image, offsets)
    marked = array(sitk.Resample(like(ventricles, image), image, transform)) > 0.5
    fluid = np.percentile(array(image)[ventricles], 30)
    share = ndimage.gaussian_filter(ndimage.binary_erosion(marked).astype(float), 0.7)
    return like(array(wider) * (1 - share) + fluid * share, image), like(marked, image)


def with_pasted_lesion(image, donor, lesion, to_donor):
    """The image with a `donor`'s lesion where the transform `to_donor` finds it, and the image that marks it."""
    values = array(image)
    theirs = array(sitk.Resample(donor, image, to_donor))
    marked = (array(sitk.Resample(lesion, image, to_donor, sitk.sitkNearestNeighbor)) > 0) & (values > 0)
    healthy = (values > 0) & (theirs > 0) & ~marked
    gain = np.percentile(values[healthy], 70) / np.percentile(theirs[healthy], 70)
    share = ndimage.gaussian_filter(marked.astype(float), 1)
    return like(values * (1 - share) + gain * theirs * share, image), like(marked, image)


def with_drawn_lesion(image, point, radius, kind):
    """A T1 with a lumpy "cavity" of fluid or a dark "infarct" around a point, and the image that marks it."""
    values = array(image)
    random = np.random.default_rng(0)
    lumps = ndimage.gaussian_filter(random.standard_normal(values.shape), 6)
    marked = (spoiling.distances_from(image, point) < radius * (1 + 0.15 * lumps / lumps.std())) & (values > 0)
    white = np.percentile(values[values > 0], 85)
    inside = 0.25 * white if kind == "cavity" else 0.3 * white + 0.25 * values
    inside = inside + random.normal(0, 0.025 * white, values.shape)
    share = ndimage.gaussian_filter(marked.astype(float), 1) * (values > 0)
    return like(values * (1 - share) + inside * share, image), like(marked, image)
