"""FreeSurfer's MGH and MGZ."""

from pathlib import Path
from typing import cast

import numpy as np
from nibabel.freesurfer import mghformat

from cictm.geometry.affines import RAS_TO_LPS, affine
from cictm.io import limits
from cictm.io.lazy_image import Block, LazyImage, from_storage, start_of

SUFFIXES = (".mgz", ".mgh", ".mgh.gz")


def read(path: Path) -> LazyImage:
    """The image in a .mgh or .mgz file, placed in LPS mm."""
    start, compression = start_of(path, mghformat.DATA_OFFSET)
    # Not through MGHHeader, which makes up an orientation where there is none and then marks it as good.
    header = np.frombuffer(start, mghformat.header_dtype, count=1)[0]
    if header["version"] != 1:
        raise ValueError
    size = header["dims"].tolist()
    limits.check_size(size)
    if header["goodRASFlag"] <= 0:
        raise limits.no_orientation("its header marks the orientation as unset")
    steps = header["Mdc"].T.astype(float) * header["delta"]
    grid = limits.checked_grid(size, RAS_TO_LPS @ affine(steps, np.divide(size[:3], 2), header["Pxyz_c"]))
    dtype = cast(np.dtype, mghformat.data_type_codes.numpy_dtype[int(header["type"])])
    return from_storage(Block(path, dtype, compression, skip=mghformat.DATA_OFFSET), grid)
