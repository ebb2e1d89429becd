"""Write the archives for "Install from file" in Slicer's Extensions Manager. It needs Python and nothing else."""

import argparse
import io
import re
import sys
import tarfile
import time
import zipfile
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
NAME = "CICTM"


def shipped() -> dict[str, Path]:
    """Each file in shipped.txt, by its path in Slicer's folder of scripted modules."""
    files = {}
    for line in Path(__file__).with_name("shipped.txt").read_text(encoding="ascii").splitlines():
        if not line or line.startswith("#"):
            continue
        pattern = PROJECT / line
        found = sorted((pattern.parent.rglob if "*" in line else pattern.parent.glob)(pattern.name))
        if not found:
            sys.exit(f"{line} is missing, and the extension cannot work without it.")
        for file in found:
            path = file.relative_to(PROJECT).as_posix()
            in_module = path.startswith(NAME)
            files[path.partition("/")[2] if in_module else f"Resources/{path.removeprefix('Resources/')}"] = file
    return files


def description(version: str) -> str:
    """The content of the .s4ext file, from the settings in CMakeLists.txt."""
    settings = re.findall(r'set\(EXTENSION_(\w+) "(.*)"\)', (PROJECT / "CMakeLists.txt").read_text(encoding="utf-8"))
    fields = {"scm": "NA", "scmurl": "NA", "scmrevision": version, "build_subdirectory": ".", "enabled": "1"}
    fields |= {key.lower(): value for key, value in settings if value}
    return "".join(f"{key} {value}\n" for key, value in fields.items())


def write(path: Path, top: str, files: dict[str, bytes]) -> None:
    """A .zip or .tar.gz with everything under the folder `top`, and nothing about the machine that made it."""
    folders = sorted({parent.as_posix() for name in files for parent in Path(top, name).parents} - {"."})
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as zipped:
            for folder in folders:
                zipped.writestr(f"{folder}/", b"")
            for name, content in files.items():
                entry = zipfile.ZipInfo(f"{top}/{name}", time.localtime()[:6])
                entry.external_attr = 0o100644 << 16
                zipped.writestr(entry, content, zipfile.ZIP_DEFLATED)
        return
    with tarfile.open(path, "w:gz") as tar:
        for folder in folders:
            member = tarfile.TarInfo(folder)
            member.type, member.mode, member.mtime = tarfile.DIRTYPE, 0o755, int(time.time())
            tar.addfile(member)
        for name, content in files.items():
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size, member.mtime = len(content), int(time.time())
            tar.addfile(member, io.BytesIO(content))


def _major_minor(text: str) -> str:
    if not (found := re.fullmatch(r"(\d+\.\d+)(\.\d+)?", text)):
        raise argparse.ArgumentTypeError(f"give a version such as 5.12, not {text!r}")
    return found[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="the folder for the archives")
    parser.add_argument("--slicer", type=_major_minor, default="5.12", metavar="X.Y", help="Slicer's version (5.12)")
    parser.add_argument(
        "--macos-revision", type=int, metavar="N", help="also build for this revision of Slicer on macOS"
    )
    options = parser.parse_args()

    package = (PROJECT / "CICTMRegistration/cictm/__init__.py").read_text(encoding="utf-8")
    version, slicer = re.findall(r'__version__ = "(.*)"', package)[0], f"Slicer-{options.slicer}"
    files = {f"share/{slicer}/{NAME}.s4ext": description(version).encode()}
    files |= {f"lib/{slicer}/qt-scripted-modules/{name}": file.read_bytes() for name, file in shipped().items()}
    top = f"{NAME}-{version}"  # short, because Windows limits the length of paths
    archives = {"windows.zip": top, "linux.tar.gz": top}
    if revision := options.macos_revision:
        archives[f"macos-{revision}.tar.gz"] = f"{top}/Slicer.app/Contents/Extensions-{revision}/{NAME}"
    options.output.mkdir(parents=True, exist_ok=True)
    for ending, folder in archives.items():
        path = options.output / f"{top}-{slicer}-{ending}"
        write(path, folder, files)
        sys.stdout.write(f"{path}\n")


if __name__ == "__main__":
    main()
