"""Finding out what the worker lacks, without importing it, and installing that."""

import importlib
import logging
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import numpy as np
import slicer
from packaging.requirements import Requirement
from slicer.i18n import tr as _

from CICTMRegistrationLib.Tasks import UserError

REQUIREMENTS = Path(__file__).resolve().parents[1] / "requirements.txt"
OLDEST_SLICER = (5, 12)  # the first with slicer.packaging, and that starts a process without blocking
SLICERS_OWN = ("numpy", "pillow", "pydicom", "scipy", "SimpleITK", "vtk")


def requirements() -> list[Requirement]:
    """The requirements that apply on this platform."""
    lines = REQUIREMENTS.read_text(encoding="ascii").splitlines()
    listed = [Requirement(line) for line in lines if line and not line.startswith("#")]
    return [requirement for requirement in listed if requirement.marker is None or requirement.marker.evaluate()]


def missing() -> list[Requirement]:
    """The requirements that are not installed, or not in a version that will do."""
    return [
        requirement
        for requirement in requirements()
        if (version := _installedVersion(requirement.name)) is None
        or not requirement.specifier.contains(version, prereleases=True)
    ]


def ensure(announce: Callable[[str], None]) -> None:
    """Return once everything is installed, asking before anything is downloaded; otherwise raise `UserError`."""
    if (slicer.app.majorVersion, slicer.app.minorVersion) < OLDEST_SLICER:
        raise UserError(_("CICTM needs Slicer {}.{} or later. Nothing was installed.").format(*OLDEST_SLICER))
    needed = {requirement.name: requirement for requirement in missing()}
    if needed:
        _install(needed, announce)
    if _installedVersion("numpy") != np.__version__:
        raise UserError(_("NumPy has been replaced. Save your work, restart Slicer, and try again."))


def _install(needed: dict[str, Requirement], announce: Callable[[str], None]) -> None:
    # Only an Intel Mac asks for an older NumPy than Slicer's.
    olderNumpy = "numpy" in needed and any(bound.operator == "<" for bound in needed["numpy"].specifier)
    kept = [name for name in SLICERS_OWN if not (name == "numpy" and olderNumpy)]
    if outdated := [_forPip(needed[name]) for name in kept if name in needed]:
        raise UserError(
            _("CICTM needs {packages}, and never replaces what Slicer brings. Reinstall Slicer.").format(
                packages=", ".join(outdated)
            )
        )
    if "torch" in needed:
        _requirePyTorchExtension()
    question = _(
        "CICTM needs these Python packages: {packages}.\n\n"
        "Download and install them now? This happens once and can take several minutes."
    ).format(packages=", ".join(needed))
    if "torch" in needed:
        question += " " + _("PyTorch (torch) can take up several gigabytes.")
    if olderNumpy:
        question += "\n\n" + _(
            "On a Mac, PyTorch works only with NumPy 1, so Slicer's own NumPy 2 will be replaced. Other extensions may "
            "stop working, and Slicer must be restarted."
        )
    if not slicer.util.confirmOkCancelDisplay(question):
        raise UserError(_("Nothing was installed. CICTM cannot work without its packages, and will ask again."))
    announce(_("Installing Python packages. This takes several minutes, in which Slicer may not respond…"))
    try:
        if torch := needed.pop("torch", None):
            _installTorch(torch)
        if needed:
            _installWithPip([_forPip(requirement) for requirement in needed.values()], kept)
    except Exception:  # the installers raise many kinds; what counts is what is there afterwards
        logging.exception("Installing CICTM's packages failed")
    importlib.invalidate_caches()
    if left := missing():
        raise UserError(
            _(
                "These packages could not be installed: {packages}. Check the internet connection and try "
                "again. View > Error Log has the details."
            ).format(packages=", ".join(requirement.name for requirement in left))
        )


def _forPip(requirement: Requirement) -> str:
    return f"{requirement.name}{requirement.specifier}"


def _installedVersion(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _requirePyTorchExtension() -> None:
    """Offer the PyTorch extension, which "Install from file" does not bring along. It takes a restart to load."""
    with suppress(ImportError):
        importlib.import_module("PyTorchUtils")
        return
    manager = slicer.app.extensionsManagerModel()
    if manager is not None:
        # It asks the user by itself, unless the extension is there, and answers True even if the download fails.
        manager.installExtensionFromServer("PyTorch", False)
        if manager.isExtensionInstalled("PyTorch"):
            raise UserError(_("The PyTorch extension is installed but not loaded. Restart Slicer, and try again."))
    raise UserError(
        _("CICTM needs the PyTorch extension. Install it in View > Extensions Manager, restart Slicer, and try again.")
    )


def _installTorch(torch: Requirement) -> None:
    from PyTorchUtils import PyTorchUtilsLogic

    PyTorchUtilsLogic().installTorch(askConfirmation=False, torchVersionRequirement=str(torch.specifier))


def _installWithPip(wanted: list[str], kept: list[str]) -> None:
    """Install packages with the `kept` ones and torch pinned, so that pip must fit around those or fail."""
    from slicer.packaging import pip_install

    pins = [f"{name}=={version}\n" for name in (*kept, "torch") if (version := _installedVersion(name))]
    with tempfile.TemporaryDirectory(prefix="cictm-", dir=slicer.app.temporaryPath) as folder:
        constraints = Path(folder) / "constraints.txt"
        constraints.write_text("".join(pins), encoding="utf-8")
        pip_install(wanted, constraints=str(constraints), requester="CICTM")
