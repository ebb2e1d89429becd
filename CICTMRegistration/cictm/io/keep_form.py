"""Copying a NIfTI file with only its sform or only its qform, for a file in which the two disagree.

The refusal of such a file gives this module's command line.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from cictm.errors import InputError
from cictm.io import nifti
from cictm.io.atomic import atomic_write
from cictm.io.image_writing import compressed_as_named
from cictm.io.images import naming
from cictm.io.paths import as_path

_OTHER_FORM = {"sform": "qform", "qform": "sform"}
_FREE_TEXT = ("descrip", "aux_file", "db_name")  # any of it may name the patient


def keep_form(form: str, source: Path, copy: Path) -> None:
    """Write `source`'s stored voxels, unchanged, to a new NIfTI file in which only `form` is set."""
    if copy.exists():
        raise InputError(f"The copy {str(copy)!r} exists already; choose another name.")
    with atomic_write(copy) as file, compressed_as_named(file, copy.name) as stream:
        stream.writelines(_content(form, source))


def _content(form: str, source: Path) -> Iterator[bytes]:
    """The copy's header, and then each of its planes."""
    with naming(source, "image"):
        if not source.is_file():
            raise InputError("does not exist")
        image = nifti.open_file(source)
        header = image.header.copy()
        header[f"{_OTHER_FORM[form]}_code"] = 0
        header["magic"] = header.single_magic
        header["vox_offset"] = header.single_vox_offset
        for field in set(_FREE_TEXT).intersection(header.keys()):
            header[field] = b""
        yield header.binaryblock.ljust(header.single_vox_offset, b"\0")
        yield from (plane.tobytes() for plane in image.stored_planes())


def main(arguments: list[str]) -> str | None:
    """Run the command line, and return what went wrong."""
    if len(arguments) != 3 or arguments[0] not in _OTHER_FORM or not arguments[2].endswith(nifti.SINGLE_SUFFIXES):
        return "Give sform or qform, the NIfTI file, and a name for the copy that ends in .nii or .nii.gz."
    form, source, copy = arguments
    try:
        keep_form(form, as_path(source), as_path(copy))
    except InputError as error:
        return str(error)
    except OSError:
        return f"The copy {copy!r} cannot be written; choose another folder."
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
