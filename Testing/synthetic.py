"""Test scans with known geometry, made from the bundled template with SimpleITK alone."""

from functools import cache

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from cictm import resources

BRAIN_CENTRE = np.array([0.0, 20.0, 8.0])  # LPS mm
MASS_CENTRE = np.array([30.0, -22.0, 22.0])  # in the left frontal lobe
MASS_RADIUS = 21


@cache
def template():
    return sitk.ReadImage(resources.TEMPLATE, sitk.sitkFloat32)


def rotation(*degrees):
    return Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()


def oblique_grid(spacing, degrees, extent=(190, 220, 190), centre=BRAIN_CENTRE, flips=(1, 1, 1)):
    """An empty image whose axes are turned, and perhaps flipped, about `centre`."""
    size, direction = np.ceil(np.divide(extent, spacing)).astype(int), rotation(*degrees) * flips
    grid = sitk.Image(size.tolist(), sitk.sitkFloat32)
    grid.SetSpacing(spacing)
    grid.SetDirection(direction.ravel())
    grid.SetOrigin(centre - direction @ (spacing * (size - 1) / 2))
    return grid


def linear_map(matrix, shift=(0, 0, 0)):
    """x ↦ matrix·x + shift, with x measured from the brain's centre."""
    return sitk.AffineTransform(np.ravel(matrix), np.asarray(shift, float), BRAIN_CENTRE)


def moved(transform, grid, image=None):
    """A scan on `grid` that shows at x what the template (or `image`) has at transform(x)."""
    return sitk.Resample(image or template(), grid, transform)


def world_points(image):
    """[z, y, x, 3] voxel centres in LPS mm."""
    return sitk.GetArrayFromImage(
        sitk.PhysicalPointSource(
            sitk.sitkVectorFloat64, image.GetSize(), image.GetOrigin(), image.GetSpacing(), image.GetDirection()
        )
    )


def like(array, grid):
    image = sitk.GetImageFromArray(array, isVector=array.ndim == 4)
    image.CopyInformation(grid)
    return image


def field_transform(displace):
    """x ↦ x + displace(x), tabulated every 2 mm around the brain."""
    grid = oblique_grid((2.0, 2.0, 2.0), (0, 0, 0), extent=(260, 280, 260))
    return sitk.DisplacementFieldTransform(like(displace(world_points(grid)), grid))


def waves(points):
    """A smooth displacement of up to 3 mm along each axis."""
    return 3 * np.sin(points[..., [1, 2, 0]] / 14 + [0, 1, 2])


def with_mass(grid):
    """A real brain with a mass that has a dark core, and has pushed the tissue aside."""

    def inwards(points):
        return -0.3 * (points - MASS_CENTRE) * np.exp(-((distances(points, MASS_CENTRE)[..., None] / 30) ** 2))

    head = sitk.ReadImage(resources.DEMO_SCAN, sitk.sitkFloat32)
    brain = sitk.Mask(head, sitk.Resample(template() > 0, head))
    values = sitk.GetArrayFromImage(moved(field_transform(inwards), grid, brain))
    radii = distances(world_points(grid), MASS_CENTRE)
    mass = np.interp(radii, (8, 14), (40, 70)) + np.random.default_rng(0).normal(0, 3, radii.shape)
    return like(np.float32(np.where((radii < MASS_RADIUS) & (values > 0), mass, values)), grid)


def brain_points(count=400, seed=0):
    """Random points well inside the template's brain."""
    inner = world_points(template())[sitk.GetArrayViewFromImage(template()) > 140]
    return inner[np.random.default_rng(seed).choice(len(inner), count)]


def through(transform, points):
    return np.array([transform.TransformPoint(point) for point in np.asarray(points, float).tolist()])


def distances(a, b):
    return np.linalg.norm(a - b, axis=-1)


def values_at(image, points):
    return np.array([image.EvaluateAtPhysicalPoint(point) for point in np.asarray(points, float).tolist()])
