"""Where the bundled template, weights and demo scan are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
# A wheel keeps them in the package, a Slicer extension beside it, a checkout at its root.
_ROOT = next(
    folder / "Resources" for folder in (_PACKAGE, *_PACKAGE.parents[:2]) if (folder / "Resources/Template").is_dir()
)

TEMPLATE_ALIAS = "mni152"
TEMPLATE_NAME = "MNI152NLin2009aSym"
TEMPLATE = _ROOT / "Template" / f"{TEMPLATE_NAME}.nii.gz"
DEMO_SCAN = _ROOT / "Demo" / "Colin27.nii.gz"
WEIGHTS = _ROOT / "Weights" / "cictm.safetensors"
ANATOMY = _ROOT / "Weights" / "anatomy.safetensors"
