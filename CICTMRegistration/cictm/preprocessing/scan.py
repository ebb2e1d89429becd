"""A scan as it was read, with the masks that came with it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from cictm.files.reading import Source, read_image, read_scan
from cictm.geometry import Volume
from cictm.preprocessing.brain import Brain, preprocess


class Scan(NamedTuple):
    """`role` is fixed or moving. The masks may be on any grid in the image's world (LPS mm)."""

    role: str
    image: Volume
    mask: Volume | None
    exclude: Volume | None
    is_average: bool = False
    brain: Brain | None = None

    @staticmethod
    def read(image: Source, role: str, mask: Source | None = None, exclude: Source | None = None) -> Scan:
        """From paths or images in memory."""

        def read_mask(source: Source | None, kind: str) -> Volume | None:
            return None if source is None else read_image(source, f"{role} {kind}", is_mask=True)

        volume, is_average = read_scan(image, f"{role} scan")
        return Scan(role, volume, read_mask(mask, "mask"), read_mask(exclude, "exclusion mask"), is_average)

    def preprocessed(self) -> Brain:
        """See `preprocess`."""
        if self.brain:
            return self.brain
        return replace(preprocess(self.image, f"{self.role} scan", self.mask, self.exclude), is_average=self.is_average)

    def prepared(self) -> Scan:
        """With its `brain`, so that it can be registered many times and is preprocessed once."""
        return self._replace(brain=self.preprocessed())
