"""The packages' public names, with and without their extras."""

import inspect
import pydoc
import sys
from importlib import metadata

import pytest

import cictm
import cictm_training
from cictm import InputError

NEEDS = [
    (cictm, "cohort", "distributed", "cohort"),
    (cictm, "template", "cryptography", "cohort"),
    (cictm, "change_per_year", "distributed", "cohort"),
    (cictm, "morphometry", "matplotlib", "statistics"),
    (cictm_training, "prepare", "matplotlib", "train"),
    (cictm_training, "train", "lightning", "train"),
    (cictm_training, "evaluate", "pydantic", "train"),
]


@pytest.mark.parametrize(
    ("package", "names"),
    [
        (cictm, "register load apply inspect change change_per_year cohort template morphometry doctor"),
        (cictm_training, "prepare train evaluate"),
    ],
)
def test_completion_and_help_list_the_functions(package, names):
    manual = pydoc.plaintext.document(package)
    for name in names.split():
        assert name in dir(package)
        assert f"\n    {name}(" in manual
    assert not hasattr(package, "regsiter")


@pytest.mark.parametrize(("package", "name", "lacking", "extra"), NEEDS)
def test_without_its_extra_a_function_can_be_looked_at_and_says_what_to_install_when_called(
    monkeypatch, package, name, lacking, extra
):
    monkeypatch.setitem(sys.modules, lacking, None)
    function = dict(inspect.getmembers(package))[name]
    assert f".[{extra}]" in function.__doc__
    with pytest.raises(InputError, match=rf'needs {lacking}\. .* pip install "\.\[{extra}\]"'):
        function("scans.csv", output="study")


@pytest.mark.parametrize(
    ("package", "name", "library", "version", "words"),
    [
        (cictm, "cohort", "distributed", "2024.12.1", "distributed 2025.4 or later"),
        (cictm_training, "train", "torch", "2.8.0+cpu", "torch 2.9 or later"),
    ],
)
def test_a_library_that_is_too_old_for_an_extra_is_named(monkeypatch, package, name, library, version, words):
    installed = metadata.version
    monkeypatch.setattr(metadata, "version", lambda asked: version if asked == library else installed(asked))
    with pytest.raises(InputError, match=words):
        getattr(package, name)()
