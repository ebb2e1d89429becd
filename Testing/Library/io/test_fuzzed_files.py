"""Whatever is done to a file, it is read or refused in one line, quietly and in little memory.

CICTM_FUZZ_ROUNDS sets how many damaged files of each kind are tried; the seed is fixed.
"""

import os
import re
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import uid

from cictm import InputError
from cictm.geometry.affines import RAS_TO_LPS
from cictm.io import itk
from cictm.io.images import read_image
from small_scans import POINTS, SCAN, UID_ROOT, VOXELS, compressed, enhanced, slices, written

ROUNDS = int(os.environ.get("CICTM_FUZZ_ROUNDS", "60"))
WORDS = [b"", b"0", b"-1", b"1e308", b"nan", b"inf", b"99999999999999999999", b"900", b"none", b"(", b"\n", b"Doe"]
NUMBERS = [np.array(value, kind).tobytes() for kind in ("<i2", ">i4", "<i4") for value in (0, -1, 900, 32767)]
NUMBERS += [np.array(value, kind).tobytes() for kind in ("<f4", ">f4") for value in (np.nan, np.inf, 3e38, 1e-40)]


def a_file(kind, folder):
    """The file to damage. Its folder holds the rest of the scan."""
    path, images = folder / f"a.{kind}", slices(voxels=VOXELS[:5], points=POINTS[:5])
    nibabels = {"two.nii": nib.Nifti2Image, "mgh": nib.MGHImage, "mgz": nib.MGHImage}
    if kind in ("JPEG", "JPEG2000"):
        return written(images, folder, syntax=compressed(images, kind, folder))[0]
    if kind in ("explicit", "implicit", "enhanced"):
        syntax = uid.ImplicitVRLittleEndian if kind == "implicit" else uid.ExplicitVRLittleEndian
        return written([enhanced(images)] if kind == "enhanced" else images, folder, syntax=syntax)[0]
    if kind in nibabels:
        nib.save(nibabels[kind](VOXELS.T, RAS_TO_LPS @ itk.grid_of(SCAN).matrix), path)
    else:
        sitk.WriteImage(SCAN, path, useCompression=kind.startswith("packed"))
    return path


def damaged(content, random):
    content = bytearray(content)
    for _ in range(random.integers(1, 4)):
        at = random.integers(min(len(content), random.choice([64, 600, len(content)])) + 1)
        way = random.integers(9)
        if way == 0:
            del content[at:]
        elif way < 3:
            content[at : at + 1] = random.bytes(1)
        elif way < 6:
            at, number = at - at % 2, NUMBERS[random.integers(len(NUMBERS))]
            content[at : at + len(number)] = number
        elif word := re.compile(rb"[-\w.]+").search(bytes(content), at):
            new = WORDS[random.integers(len(WORDS))]
            content[word.start() : word.end()] = new.ljust(len(word[0])) if way < 8 else new
    return content


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "kind",
    [
        *("nii", "nii.gz", "two.nii", "hdr", "mgh", "mgz", "nrrd", "packed.nrrd", "nhdr", "mha", "packed.mha", "mhd"),
        *("explicit", "implicit", "enhanced", "JPEG", "JPEG2000"),
    ],
)
def test_a_damaged_file_is_read_or_refused(tmp_path, capfd, caplog, kind):
    path, random = a_file(kind, tmp_path), np.random.default_rng(1)
    read_image(path, "scan")
    content, messages = path.read_bytes(), []
    tracemalloc.start()
    try:
        for _ in range(ROUNDS):
            path.write_bytes(damaged(content, random))
            try:
                volume = read_image(path, "scan")
            except InputError as error:
                messages.append(str(error))
            else:
                assert np.isfinite(volume.array).all()
                assert np.isfinite(volume.grid.inverse).all()
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    assert messages
    assert all(re.fullmatch(r"The scan [^\n]+\.", message) for message in messages)
    printed = "".join(capfd.readouterr()) + caplog.text
    assert not re.search(f"Doe|{re.escape(UID_ROOT)}", printed + "".join(messages))
    assert not printed or kind.startswith("JPEG")  # the codecs report damage themselves
