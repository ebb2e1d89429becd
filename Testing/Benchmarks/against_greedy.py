"""Accuracy, time and memory of CICTM beside greedy, in one run. The exit status is 1 if the default misses a target."""

import argparse
import os
import tempfile
import time
from pathlib import Path
from statistics import mean

import measuring
from measuring import oasis, print_header, print_row, score

import cictm

VARIANTS = {
    "default": {},
    "nothing learned": {"weights": "none"},
    "network": {"method": "network"},
    "affine": {"method": "affine"},
    "rigid": {"method": "rigid"},
}
COLUMNS = {
    "dice": ".3f",
    "sd_log_jac": ".2f",
    "folded_pct": ".6f",
    "inverse_mm": ".3f",
    "inverse_p99_mm": ".2f",
    "swap_mm": ".3f",
    "python_s": ".1f",
    "command_s": ".1f",
    "peak_gb": ".1f",
}


def run_greedy(pair, folder):
    seconds = float(measuring.last_line("peers.py", "greedy", *oasis(pair, "t1"), folder))
    return score(pair, folder, ".nii") | {"python_s": seconds}


def run_cictm(pair, folder, options):
    """The command's files are scored. Python is timed from paths to both transforms, after a first call."""
    fixed, moving = oasis(pair, "t1")
    command_s, peak_gb = measuring.command("register", fixed=fixed, moving=moving, output=folder, **options)
    start = time.perf_counter()
    result = cictm.register(fixed, moving, **options)
    times = {"python_s": time.perf_counter() - start, "command_s": command_s, "peak_gb": peak_gb}
    swap_mm = measuring.mean_distance(
        result.forward, cictm.register(moving, fixed, **options).inverse, result.fixed_mask
    )
    return score(pair, folder, ".nii.gz") | times | {"swap_mm": swap_mm}


def summary(rows):
    return {name: (max if name == "peak_gb" else mean)(row[name] for row in rows) for name in rows[0]}


def show(name, figures):
    print_row(name, *(format(figures[key], style) if key in figures else "" for key, style in COLUMNS.items()))


def targets(ours, greedy):
    gain = ours["dice"] - greedy["dice"]
    python, command = (greedy["python_s"] / ours[key] for key in ("python_s", "command_s"))
    return {
        f"Dice {gain:+.4f} beside greedy (target +0.04)": gain >= 0.04,
        f"SD of the log-Jacobian {ours['sd_log_jac']:.2f} (target 0.70)": ours["sd_log_jac"] <= 0.7,
        f"Folded {ours['folded_pct']} % (target 0)": ours["folded_pct"] == 0,
        f"Inverse error {ours['inverse_mm']:.3f} mm (target 0.1)": ours["inverse_mm"] <= 0.1,
        f"Swapping changes {ours['swap_mm']:.3f} mm (target 0.1)": ours["swap_mm"] <= 0.1,
        f"Python {python:.1f} times as fast as greedy (target 4)": python >= 4,
        f"Command {command:.1f} times as fast as greedy (target 2)": command >= 2,
        f"Peak memory {ours['peak_gb']:.1f} GB (target 3)": ours["peak_gb"] <= 3,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=Path, default=measuring.BENCH / "pairs.tsv")
    parser.add_argument("--all-methods", action="store_true", help="also measure the methods that are not the default")
    arguments = parser.parse_args()
    measuring.skip_without_data()
    pairs, variants = measuring.read_pairs(arguments.pairs), VARIANTS if arguments.all_methods else {"default": {}}
    print(f"{os.cpu_count()} cores, on {cictm.register(*oasis(pairs[0], 't1')).report['device']}")
    rows = {name: [] for name in (*variants, "greedy")}
    print_header("", *COLUMNS)
    for pair in pairs:
        for name, results in rows.items():
            with tempfile.TemporaryDirectory() as scratch:
                folder = Path(scratch)
                results.append(
                    run_cictm(pair, folder, variants[name]) if name in variants else run_greedy(pair, folder)
                )
            show(f"{name}, {' and '.join(pair)}", results[-1])
    for name, results in rows.items():
        show(f"**{name}**", summary(results))
    measuring.conclude(targets(summary(rows["default"]), summary(rows["greedy"])))


if __name__ == "__main__":
    main()
