"""The bundled MNI152 brain, in the forms that scans are registered to and compared with."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import ndimage

from cictm import resources
from cictm.geometry.grid import Grid
from cictm.geometry.pyramid import Pyramid
from cictm.geometry.volume import Volume
from cictm.io.images import read_image
from cictm.preprocessing.envelope import envelope_of


@dataclass(frozen=True, eq=False)
class MNITemplate:
    """The MNI152 template and what is derived from it, all in its space (LPS mm). The pyramids start at 4 mm."""

    brain: Pyramid  # black around the brain, as a stripped scan is
    head: Pyramid  # with a drawn scalp, which lets a whole head be caught from 45° away
    interior: Pyramid  # missing outside the brain, so that a scalp cannot pass for its edge
    region: Grid  # the brain's bounding box, with a margin
    distance: Volume  # mm from the brain, zero inside it
    centroid: np.ndarray
    image: Volume  # as its file holds it

    @cached_property
    def at_2_mm(self) -> Volume:
        """The brain in [0, 1], as sharp as the 2 mm level of a scan."""
        return Volume(self.image.data / self.image.data.max(), self.image.grid).coarsened(2)

    @cached_property
    def envelope(self) -> Volume:
        """The brain's outline: 0 or 1, every 2 mm."""
        return envelope_of(Volume.from_array(self.image.array > 0, self.image.grid))

    def is_same_as(self, scan: Volume) -> bool:
        """Whether a scan is this template, even if its voxels are stored in another order."""
        if sorted(scan.grid.shape) != sorted(self.image.grid.shape):
            return False
        return np.allclose(scan.resample(self.region).array, self.image.resample(self.region).array, atol=0.5)


@cache
def mni_template() -> MNITemplate:
    """The template, prepared once per process."""
    image = read_image(resources.TEMPLATE, "template")
    mask = Volume.from_array(image.array > 0, image.grid).coarsened(4)
    points = mask.points()
    surroundings = Grid.around(points, margin=28, spacing=4)
    outside = mask.resample(surroundings).array < 0.5
    distance = Volume.from_array(ndimage.distance_transform_edt(outside, sampling=4), surroundings)
    brain = Pyramid.from_image(
        Volume.from_array(image.array / image.array.max(), image.grid), image.array > 0, finest=4
    )
    head = {}
    interior = {}
    for spacing, level in brain.levels.items():
        away = distance.resample(level.grid, extend=True).array
        head[spacing] = _with_scalp(level, away, spacing)
        interior[spacing] = Volume.from_array(np.where(away > spacing / 8, np.nan, level.array), level.grid)
    region = Grid.around(points, margin=8, spacing=4)
    return MNITemplate(
        brain=brain,
        head=Pyramid(head),
        interior=Pyramid(interior),
        region=region,
        distance=distance,
        centroid=points.mean(axis=0),
        image=image,
    )


def _with_scalp(brain: Volume, away: np.ndarray, spacing: int) -> Volume:
    """Add a bright shell 14 mm from the brain, above a line from brow to nape. Face and neck count as missing.

    `away` is the distance from the brain in mm, [z, y, x] on its grid.
    """
    _, back, up = np.moveaxis(brain.grid.voxel_centres(), -1, 0)
    vault = up > -25 - 0.35 * back
    head = brain.array + 0.6 * vault * np.exp(-0.5 * ((away - 14) / (2 + spacing / 2)) ** 2)
    return Volume.from_array(np.where(vault | (away <= 1.5 * spacing), head, np.nan), brain.grid)
