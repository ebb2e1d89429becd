"""Every size of the network, in one object."""

from dataclasses import dataclass

BOX_CENTRE_LPS = (0.0, 17.0, 5.0)  # the middle of the template brain's bounding box


@dataclass(frozen=True)
class Box:
    """A network's field of view, by default the paper's. Triples run left-right, front-back, down-up: (x, y, z)."""

    box_mm: tuple[int, int, int] = (160, 192, 192)
    spacing_mm: int = 1

    def __post_init__(self) -> None:
        if self.spacing_mm not in (1, 2, 4, 8):
            raise ValueError("spacing_mm must be 1, 2, 4 or 8")
        if any(side <= 0 or side % (16 * self.spacing_mm) for side in self.box_mm):
            raise ValueError("each side of the box must be a multiple of 16 voxels")


@dataclass(frozen=True)
class NetworkConfig(Box):
    """The Swin-UNet's sizes. The defaults are the paper's."""

    patch: int = 4
    embedding: int = 48
    depths: tuple[int, ...] = (2, 2, 18, 2)
    decoder_depths: tuple[int, ...] = (2, 2, 18, 2)
    heads: tuple[int, ...] = (4, 8, 16, 32)
    window: tuple[int, int, int] = (5, 6, 6)
    mlp_ratio: int = 4
    drop_path: float = 0.3
    # The head doubles the resolution once per entry. If it stops short of the input's, its field is interpolated.
    head_channels: tuple[int, ...] = (24, 16)

    def __post_init__(self) -> None:
        super().__post_init__()
        stages = len(self.depths)
        if min(stages, self.patch, self.embedding, self.mlp_ratio, *self.heads, *self.window, *self.head_channels) < 1:
            raise ValueError("sizes must be positive")
        if not 0 <= self.drop_path < 1:
            raise ValueError("drop_path must be at least 0 and below 1")
        if not stages == len(self.decoder_depths) == len(self.heads):
            raise ValueError("depths, decoder_depths and heads need one entry per stage")
        if any(self.embedding * 2**stage % heads for stage, heads in enumerate(self.heads)):
            raise ValueError("each stage's channels must divide among its heads")
        if self.patch % 2 ** len(self.head_channels):
            raise ValueError("the head cannot be finer than the input")
        if any(side % (self.spacing_mm * self.patch * 2 ** (stages - 1)) for side in self.box_mm):
            raise ValueError("each side of the box must hold a whole number of the last stage's tokens")
