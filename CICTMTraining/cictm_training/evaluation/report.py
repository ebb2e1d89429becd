"""An evaluation's tables, cautions and methods paragraph."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from statistics import mean, median, stdev
from typing import Any, NamedTuple

from matplotlib.figure import Figure

import cictm
from cictm.io import output_dir
from cictm.networks.weights import Weights
from cictm.pipeline.pair_type import STIFFER_FOR_AN_AVERAGE
from cictm.reporting import methods_text
from cictm_training.data.prepared_cohort import Prepared
from cictm_training.data.split import PARTS

FORMAT = 1
DOCUMENT = "evaluation.json"
PAGE = "evaluation.md"
PAIRS = "pairs.csv"
CASE_FIGURE = "case.png"
COMPARISON_FIGURE = "comparison.png"
OTHER_FILES = (PAGE, PAIRS, CASE_FIGURE, COMPARISON_FIGURE)
_KIND = "CICTM evaluation"
_METRICS = {  # each one's title, and its digits
    "ssim": ("SSIM ↑", 4),
    "ncc": ("NCC ↑", 4),
    "mi": ("MI ↑", 4),
    "psnr": ("PSNR, dB ↑", 2),
    "mask_dice": ("Mask Dice ↑", 4),
    "gradient_similarity": ("Gradient similarity ↑", 4),
    "mse": ("MSE ↓", 4),
    "mae": ("MAE ↓", 4),
    "label_dice": ("Label Dice ↑", 3),
    "folded_pct": ("Folded, % ↓", 4),
    "inverse_error_mm": ("Inverse error, mm ↓", 3),
}
_TIMES: dict[str, Callable[[list[float]], float]] = {"mean": mean, "median": median, "min": min, "max": max}


class EvaluationSetup(NamedTuple):
    """What an evaluation ran on. `trained` holds the network and the baselines by their column's name."""

    trained: dict[str, Weights]
    cohort: Prepared
    mask_sources: set[str]
    hardware: str
    ants_version: str | None


def write(folder: Path, document: dict[str, Any], rows: list[dict[str, Any]], pictures: Mapping[str, Figure]) -> None:
    """Replace the document, its page, the table of pairs and the `pictures`, which are by file name, together."""
    texts = {
        DOCUMENT: output_dir.as_document(_KIND, FORMAT, document),
        PAGE: as_markdown(document),
        PAIRS: output_dir.as_csv(("pairs", "fixed", "moving", "method", *_METRICS, "seconds"), rows),
    }
    with destination(folder).replacing() as staging:
        output_dir.stage(staging, texts)
        for name, picture in pictures.items():
            picture.savefig(staging / name, dpi=110)


def destination(folder: Path) -> output_dir.Destination:
    """Where an evaluation is saved."""
    return output_dir.Destination(
        folder, DOCUMENT, "an evaluation", output_dir.files_if_kind(_KIND, (DOCUMENT, *OTHER_FILES))
    )


def summarise(rows: list[dict[str, Any]], setup: EvaluationSetup) -> dict[str, Any]:
    """The content of evaluation.json, from a row per pair and method."""
    names, kinds = (list(dict.fromkeys(row[column] for row in rows)) for column in ("method", "pairs"))
    groups = {
        kind: {name: [row for row in rows if (row["pairs"], row["method"]) == (kind, name)] for name in names}
        for kind in kinds
    }
    seconds = {name: [row["seconds"] for row in rows if row["method"] == name] for name in names}
    counts = {kind: len(groups[kind][names[0]]) for kind in kinds}
    return {
        "pairs": counts,
        "scores": {kind: {name: _summary(groups[kind][name]) for name in names} for kind in kinds},
        "seconds": {name: {key: summary(seconds[name]) for key, summary in _TIMES.items()} for name in names},
        "hardware": setup.hardware,
        "weights_sha256": {name: weights.sha256 for name, weights in setup.trained.items()},
        "cautions": list(_cautions(setup)),
        "methods": _paragraph(setup, counts),
    }


def as_markdown(document: dict[str, Any]) -> str:
    """The content of evaluation.md. It holds nothing that a user wrote."""
    names = list(document["seconds"])
    lines = ["# Evaluation", "", *(f"**{caution}**\n" for caution in document["cautions"])]
    for kind, scores in document["scores"].items():
        cells = {
            title: [_mean_and_sd(scores[name][key], digits) for name in names]
            for key, (title, digits) in _METRICS.items()
            if key in scores[names[0]]
        }
        lines += _table(f"{kind.capitalize()}: mean ± SD (n = {document['pairs'][kind]})", names, cells)
    times = {key.title(): [f"{document['seconds'][name][key]:.2f}" for name in names] for key in _TIMES}
    lines += _table(f"Seconds per pair, with {document['hardware']}", names, times)
    return "\n".join([*lines, "## Methods", "", document["methods"], ""])


def _summary(rows: list[dict[str, Any]]) -> dict[str, dict[str, float | None]]:
    values = {key: [row[key] for row in rows if key in row] for key in _METRICS}
    return {
        key: {"mean": mean(each), "sd": stdev(each) if len(each) > 1 else None} for key, each in values.items() if each
    }


def _mean_and_sd(summary: dict[str, float | None], digits: int) -> str:
    return " ± ".join(f"{value:.{digits}f}" for value in summary.values() if value is not None)


def _table(title: str, names: list[str], cells: dict[str, list[str]]) -> list[str]:
    rows = [["", *names], ["---"] * (len(names) + 1), *([label, *row] for label, row in cells.items())]
    return [f"## {title}", "", *(f"| {' | '.join(row)} |" for row in rows), ""]


def _cautions(setup: EvaluationSetup) -> Iterator[str]:
    if setup.ants_version is None:
        yield "ANTs was not run, because antspyx is not installed."
    ours = setup.trained["Network"].training
    for name in ("Network", "VoxelMorph", "ICNet"):
        if name not in setup.trained:
            yield f"{name} was not run, because it has not been trained into this folder; see --train-baselines."
            continue
        training = setup.trained[name].training
        if training["splits"] != [setup.cohort.fingerprint]:
            yield f"{name} was trained on another cohort or split. If that held these people, its scores are too good."
        if abs(training["total_seconds"] - ours["total_seconds"]) > 0.1 * ours["total_seconds"] + 10:
            yield f"{name} was not trained for as long as the network, so the two do not compare fairly."
        if training["hardware"] != ours["hardware"]:
            yield f"{name} was not trained on the same hardware as the network."


def _paragraph(setup: EvaluationSetup, counts: dict[str, int]) -> str:
    sizes = "/".join(str(len(setup.cohort.part(part))) for part in PARTS)
    by_image = any(record.lacks_subject for record in setup.cohort.records if record.part)
    unit = "image where no subject was given" if by_image else "subject, not by image as in the paper"
    pairs = " and ".join(f"{count} {kind.replace(' ', '-')}" for kind, count in counts.items())
    sentences = [
        f"Methods were compared with CICTM {cictm.__version__}. The cohort was split into {sizes} training, validation "
        f"and test scans (seed 42), by {unit}. "
        f"The test scans formed {pairs} pairs, in which no scan was the moving one twice within a kind.",
        methods_text.preprocessing_sentence(setup.mask_sources),
        "Unlike in the paper, each pair was then aligned by an affine fit of its own (Affine), from which every other "
        "method started.",
        methods_text.network_sentences(setup.trained["Network"]),
        methods_text.refinement_sentences(1, after_network=True, by_brightness=True, used_anatomy_features=True),
        f"Against the template, the smoothness was {STIFFER_FOR_AN_AVERAGE:g}. The features were left out for any pair "
        "whose affine fit contradicted a scan's pose.",
        "Network denotes the two predicted fields as they were, and Refined the result of that step.",
    ]
    if setup.ants_version:
        sentences.append(f"ANTs denotes the default SyN preset of ANTsPy {setup.ants_version}, run on the CPU.")
    for name, weights in setup.trained.items():
        own = "" if name == "Network" else f", reimplemented, on {weights.network.config.spacing_mm} mm voxels,"
        recipe = "" if name == "Network" else f": {weights.step:,} steps {weights.training['summary']}"
        minutes = weights.training["total_seconds"] / 60
        sentences.append(
            f"{name}{own} was trained for {minutes:.1f} minutes with {weights.training['hardware']}{recipe}."
        )
    if len(setup.trained) > 1:
        sentences.append("The learned baselines used CICTM's training loop, with its pairs and augmentation.")
    sentences.append(
        "Image metrics cover the whole 160×192×192 box at 1 mm. Except for mask Dice their formulas are inferred, and "
        "MI is in nats from 32 bins, so its values do not compare with the paper's. The paper does not report label "
        "Dice (the mean over labels of 100 mm³ or more), nor folded volume (ten tetrahedra per voxel) and inverse "
        "error, which were measured in the fixed brain. "
        "Times run from the preprocessed files to both fields, and include the affine fit."
    )
    return " ".join(sentences)
