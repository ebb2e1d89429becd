"""The first click, in a Slicer that lacks the packages."""

import re
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import slicer
from packaging import markers
from packaging.requirements import Requirement

import cictm
from SlicerHost.installers import Installers

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # comes with pytest

BUNDLED = {
    "numpy": np.__version__,
    "pillow": "12.2.0",
    "pydicom": "2.4.4",
    "scipy": "1.17.1",
    "SimpleITK": "2.5.5",
    "vtk": "9.6.2",
}
AVAILABLE = {
    "torch": "2.13.0+cpu",
    "isal": "1.9.1",
    "jinja2": "3.1.6",
    "nibabel": "5.5.0",
    "numba": "0.68.1",
    "safetensors": "0.8.0",
}


@pytest.fixture
def installers(monkeypatch, pair, script):
    script()
    installers = Installers(dict(BUNDLED), AVAILABLE)

    def version(name):
        if name not in installers.versions:
            raise metadata.PackageNotFoundError(name)
        return installers.versions[name]

    monkeypatch.setattr(metadata, "version", version)
    for name, standIn in installers.modules.items():
        monkeypatch.setitem(sys.modules, name, standIn)
    return installers


def test_the_requirements_are_those_of_the_package_less_the_command_lines():
    from CICTMRegistrationLib.Work.Dependencies import requirements

    library = Path(cictm.__file__).parent
    project = tomllib.loads((library.parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared, listed = (
        {each.name: each for each in them} for them in (map(Requirement, project["dependencies"]), requirements())
    )
    for name, requirement in listed.items():
        assert all(
            declared[name].specifier.contains(bound.version)
            for bound in requirement.specifier
            if bound.operator == ">="
        )
    for left in declared.keys() - listed.keys():
        imports = re.compile(rf"^\s*(from|import) {left}\b", re.MULTILINE)
        users = [path for path in library.rglob("*.py") if imports.search(path.read_text(encoding="utf-8"))]
        assert all(path.parent.name == "cli" or path.name == "__main__.py" for path in users), (
            f"Slicer would lack {left}"
        )


def test_the_first_click_asks_installs_and_registers_and_the_second_does_not_ask(desktop, installers, register):
    assert register() is not None
    torch, (others, pins) = installers.calls
    assert torch == (["torch>=2.3"], "through the extension")
    assert {Requirement(each).name for each in others} == AVAILABLE.keys() - {"torch"}
    assert set(pins) == {f"{name}=={installers.versions[name]}" for name in (*BUNDLED, "torch")}
    register()
    (question,) = desktop.questions
    assert all(name in question for name in AVAILABLE)


def test_only_what_is_missing_or_too_old_is_installed(installers, register, monkeypatch):
    monkeypatch.delitem(sys.modules, "PyTorchUtils")
    installers.versions.update(AVAILABLE, nibabel="4.0")
    assert register() is not None
    assert [requirements for requirements, _ in installers.calls] == [["nibabel>=5.2"]]


def test_the_panel_says_that_it_is_installing_and_survives_any_error(module, installers, register, monkeypatch):
    said = []

    def installTorch(*_, **__):
        said.append(module.text("status"))
        monkeypatch.setattr(metadata, "version", lambda _name: Path(__file__).parent.read_text())

    monkeypatch.setattr(sys.modules["PyTorchUtils"].PyTorchUtilsLogic, "installTorch", installTorch)
    assert register() is None
    assert said[0].startswith("Installing")
    assert "Something went wrong" in module.text("status")
    assert module["register"].isEnabled()


def test_declining_installs_nothing(desktop, module, installers, register):
    desktop.agrees = False
    assert register() is None
    assert installers.calls == []
    assert "Nothing was installed" in module.text("status")
    assert module["register"].isEnabled()


def test_a_failed_installation_is_reported(module, installers, register):
    installers.online = False
    assert register() is None
    assert "could not be installed" in module.text("status")
    assert len(installers.calls) == 1  # pip was not left to choose a torch


@pytest.mark.parametrize(
    ("agrees", "installed", "words"), [(False, [], "Extensions Manager"), (True, ["PyTorch"], "Restart Slicer")]
)
def test_the_pytorch_extension_is_offered(desktop, module, installers, register, monkeypatch, agrees, installed, words):
    monkeypatch.delitem(sys.modules, "PyTorchUtils")
    desktop.agrees = agrees
    assert register() is None
    assert words in module.text("status")
    assert slicer.app.extensionsManagerModel().installedExtensions == installed
    assert installers.calls == []
    assert len(desktop.questions) == 1


def test_a_failed_download_of_the_extension_does_not_count_as_installed(module, installers, register, monkeypatch):
    monkeypatch.delitem(sys.modules, "PyTorchUtils")
    monkeypatch.setattr(slicer.app.extensionsManagerModel(), "_downloadSucceeds", False)
    assert register() is None
    assert "Install it in View > Extensions Manager" in module.text("status")


@pytest.mark.parametrize("present", [{}, AVAILABLE])
def test_an_older_slicer_is_refused_before_anything_is_installed(module, installers, register, monkeypatch, present):
    installers.versions.update(present)
    monkeypatch.setattr(slicer.app, "minorVersion", 10)
    assert register() is None
    assert "needs Slicer 5.12" in module.text("status")
    assert installers.calls == []


@pytest.mark.skipif(np.__version__ < "2", reason="Slicer 5.12 has NumPy 2")
def test_on_an_intel_mac_numpy_is_replaced_only_with_consent(desktop, module, installers, register, monkeypatch):
    mac = markers.default_environment() | {"sys_platform": "darwin", "platform_machine": "x86_64"}
    evaluate = markers.Marker.evaluate
    monkeypatch.setattr(markers.Marker, "evaluate", lambda marker: evaluate(marker, mac))
    for name, version in {"numpy": "1.26.4", "torch": "2.2.2", "numba": "0.62.1"}.items():
        monkeypatch.setitem(AVAILABLE, name, version)
    desktop.agrees = False
    register()
    assert "NumPy 2 will be replaced" in desktop.questions[0]
    assert installers.versions == BUNDLED

    desktop.agrees = True
    for _ in range(2):
        assert register() is None
        assert "restart Slicer" in module.text("status")
    _torch, (wanted, pins) = installers.calls
    assert "numpy<2,>=1.26" in wanted
    assert {pin.partition("==")[0] for pin in pins} == {*BUNDLED, "torch"} - {"numpy"}


def test_slicers_own_packages_are_not_replaced_even_if_too_old(module, installers, register):
    installers.versions["SimpleITK"] = "2.2.1"
    assert register() is None
    assert "SimpleITK>=2.3" in module.text("status")
    assert installers.calls == []
