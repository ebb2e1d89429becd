"""Label Dice against roughness across `--smoothness`, beside the peers' figures that the benchmark lists.

It redraws the plot in the docs. The exit status is 1 if a peer lies on or above the curve, or a field folds.
"""

import re
import tempfile
from pathlib import Path

import measuring
import numpy as np
from matplotlib.figure import Figure
from measuring import oasis, print_header, print_row

import cictm

SMOOTHNESS = (10, 6, 4, 2, 1, 0.5, 0.25)
PLOT = measuring.PROJECT / "docs/pictures/roughness.png"
COLUMNS = {"sd_log_jac": ".2f", "dice": ".3f", "folded_pct": ".6f", "inverse_mm": ".3f"}


def measure(pair, smoothness):
    with tempfile.TemporaryDirectory() as folder:
        cictm.register(*oasis(pair, "t1"), smoothness=smoothness, lazy=True).save(folder, compress=False)
        figures = measuring.score(pair, Path(folder), ".nii")
    return [figures[name] for name in COLUMNS]


def listed_peers():
    """Roughness and Dice by name: the means of the deformable peers, and those that ran on the first pair only."""
    text = (measuring.BENCH / "README.md").read_text(encoding="utf-8").replace("*", "")
    rows = re.findall(r"^\| `([\w-]+)`[^|]*\| (0\.\d+) \| (0\.\d+) \|", text, re.MULTILINE)
    once = re.findall(r"^`([\w-]+)`.*first pair only: Dice (0\.\d+).*\n`sd_log_jac` (0\.\d+)", text, re.MULTILINE)
    return [{name: (float(spread), float(dice)) for name, dice, spread in found} for found in (rows, once)]


def draw(axes, title, curve, peers):
    axes.plot(*curve.T, "o-", label="CICTM, by --smoothness")
    for smoothness, point in zip(SMOOTHNESS, curve, strict=True):
        offset = (18, -3) if smoothness == min(SMOOTHNESS) else (-4, 6)
        axes.annotate(f"{smoothness:g}", point, xytext=offset, textcoords="offset points", ha="center", color="C0")
    axes.plot(*np.transpose(list(peers.values())), "s", label="Peers")
    for name, point in peers.items():
        axes.annotate(name, point, xytext=(0, -14), textcoords="offset points", ha="center")
    axes.set(title=title, xlabel="SD of the log-Jacobian", xlim=(0.15, 0.7), ylim=(0.52, 0.7))
    axes.grid(alpha=0.3)


def main():
    measuring.skip_without_data()
    pairs, rows = measuring.read_pairs(measuring.BENCH / "pairs.tsv"), []
    print_header("--smoothness", *COLUMNS)
    for smoothness in SMOOTHNESS:
        rows.append([measure(pair, smoothness) for pair in pairs])
        print_row(f"{smoothness:g}", *map(format, np.mean(rows[-1], axis=0), COLUMNS.values()))
    figures, picture = np.array(rows), Figure(figsize=(10, 4.4), layout="constrained")
    curves = {"Mean of the four pairs": figures.mean(axis=1)[:, :2], "The first pair": figures[:, 0, :2]}
    targets = {"No field folds": not figures[..., 2].any()}
    for axes, (title, curve), peers in zip(picture.subplots(1, 2), curves.items(), listed_peers(), strict=True):
        draw(axes, title, curve, peers)
        for name, (spread, dice) in peers.items():
            lead = np.interp(spread, *curve[curve[:, 0].argsort()].T, left=np.nan) - dice
            targets[f"Dice {lead:+.3f} beside {name}, at its roughness or less"] = lead > 0
    picture.axes[0].set_ylabel("Label Dice")
    picture.axes[0].legend(loc="upper left")
    picture.savefig(PLOT, dpi=90)
    measuring.conclude(targets)


if __name__ == "__main__":
    main()
