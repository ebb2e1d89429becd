"""Ways in which hospitals' scans differ from clean ones, made with SimpleITK and SciPy alone."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

array = sitk.GetArrayFromImage


def like(values, image):
    result = sitk.GetImageFromArray(np.asarray(values, np.float32))
    result.CopyInformation(image)
    return result


def centre(image):
    return image.TransformContinuousIndexToPhysicalPoint([(size - 1) / 2 for size in image.GetSize()])


def points(image):
    layout = image.GetSize(), image.GetOrigin(), image.GetSpacing(), image.GetDirection()
    return array(sitk.PhysicalPointSource(sitk.sitkVectorFloat64, *layout))


def distances_from(image, point):
    return np.linalg.norm(points(image) - point, axis=-1)


def motion(image, degrees=0, axis=(1, 2, 3), shift=(0, 0, 0), scale=1.0):
    """About the image's middle."""
    turn = Rotation.from_rotvec(np.radians(degrees) * np.divide(axis, np.linalg.norm(axis))).as_matrix()
    return sitk.AffineTransform((turn * scale).ravel(), np.array(shift, float), centre(image))


def placed(image, move):
    """The same voxels under a header that `move` has carried along."""
    steps = np.reshape(move.GetMatrix(), (3, 3)) @ (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing())
    result, spacing = sitk.Image(image), np.linalg.norm(steps, axis=0)
    result.SetOrigin(move.TransformPoint(image.GetOrigin()))
    result.SetSpacing(spacing)
    result.SetDirection((steps / spacing).ravel())
    return result


def resliced(image, move, interpolator=sitk.sitkBSpline):
    """The head moved inside an upright grid that is large enough to hold it."""
    grid = sitk.Image([256] * 3, sitk.sitkFloat32)
    grid.SetOrigin(np.subtract(move.TransformPoint(centre(image)), 127.5))
    inside = sitk.Resample(image != 0, grid, move.GetInverse(), sitk.sitkNearestNeighbor)
    return sitk.Mask(sitk.Resample(image, grid, move.GetInverse(), interpolator), inside)


def stripped(head, labels):
    """With the labels' outline, closed and grown by 2 mm."""
    distance, spacing = ndimage.distance_transform_edt, head.GetSpacing()[::-1]
    grown = distance(array(sitk.Resample(labels, head, interpolator=sitk.sitkNearestNeighbor)) == 0, spacing) <= 6
    return like(array(head) * (distance(ndimage.binary_fill_holes(grown), spacing) > 4), head)


def with_bright_spots(image):
    values, random = array(image), np.random.default_rng(0)
    tissue, seeds = np.argwhere(values > values.mean()), np.zeros(values.shape, bool)
    seeds[tuple(tissue[random.choice(len(tissue), 10)].T)] = True
    return like(np.where(ndimage.binary_dilation(seeds, iterations=3), 20 * np.percentile(values, 99), values), image)


def with_bias(image):
    """A gain that grows fourfold across the grid."""
    z, y, x = (np.linspace(-0.5, 0.5, size) for size in image.GetSize()[::-1])
    return like(array(image) * np.exp(0.6 * x + 0.5 * y[:, None] + 0.3 * z[:, None, None]), image)


def with_noise(image, share):
    values = array(image)
    noise = np.random.default_rng(0).normal(0, share * np.percentile(values, 99), values.shape)
    return like(values + noise * (values != 0), image)


def with_neck(head, millimetres=80):
    """The lowest slice, repeated downwards."""
    upright = sitk.DICOMOrient(head, "LPS")
    return sitk.ZeroFluxNeumannPad(upright, [0, 0, round(millimetres / upright.GetSpacing()[2])], [0, 0, 0])


def between_heights(image, low, high, fill=False):
    """Only from `low` to `high` mm below the top of the tissue: cut out, or with the rest filled with zeros."""
    upright = sitk.DICOMOrient(image, "LPS")
    values, step = array(upright), upright.GetSpacing()[2]
    top = np.flatnonzero((values > values.mean()).sum(axis=(1, 2)) > 50)[-1]
    first, last = max(0, top - round(low / step)), top - round(high / step)
    kept = upright[:, :, int(first) : int(last)]
    return sitk.Resample(kept, upright, interpolator=sitk.sitkNearestNeighbor) if fill else kept


def with_lesion(image, point, radius):
    """A dark ball that pushes the tissue around it aside, as a tumour does."""
    offsets = points(image) - point
    distance = np.maximum(np.linalg.norm(offsets, axis=-1, keepdims=True), 1e-3)
    pushed = np.cbrt(np.maximum(distance**3 - radius**3, 0)) / distance - 1
    field = sitk.GetImageFromArray(offsets * pushed * np.exp(-((distance / 45) ** 4)), isVector=True)
    field.CopyInformation(image)
    values = array(sitk.Resample(image, image, sitk.DisplacementFieldTransform(field)))
    share = np.clip(radius + 0.5 - distance[..., 0], 0, 1)
    return like(values * (1 - share) + share * 0.3 * np.percentile(values, 99), image)


def as_ct(head, labels):
    """Hounsfield units: air, soft tissue, a skull, and a brain in which grey matter is a little denser than white."""
    values, brain = array(head), array(stripped(head, labels)) != 0
    bright = values / np.percentile(values[brain], 90)
    tissue = np.interp(bright, (0.2, 0.45, 0.7, 1), (5, 20, 40, 28))
    skull = ndimage.binary_dilation(brain, iterations=6) & ~brain
    units = np.select([brain, skull, bright > 0.15], [tissue, 1100, 40], -1000)
    return like(units + np.random.default_rng(0).normal(0, 4, units.shape), head)


def shuffled(image, block):
    """Blocks of slices in a random order, as a faulty conversion leaves them."""
    upright = sitk.DICOMOrient(image, "LPS")
    blocks = np.array_split(array(upright), upright.GetDepth() // block)
    return like(np.concatenate([blocks[index] for index in np.random.default_rng(0).permutation(len(blocks))]), upright)
