"""Run every benchmark of accuracy and time, one after the other. Keep the machine otherwise idle."""

import subprocess
import sys
from pathlib import Path

import measuring

HERE = Path(__file__).parent
RUNS = (
    ("against_greedy.py", "--all-methods"),
    ("against_greedy.py", "--pairs", "other_pairs.tsv"),
    ("against_greedy.py", "--pairs", str(measuring.BENCH / "dkt_pairs.tsv")),
    ("roughness.py",),
    ("rescan.py",),
    ("patients.py", "--peers"),
    ("waits.py",),
    ("panel.py",),
    ("cohort.py",),
    ("template.py",),
    ("morphometry.py",),
    ("change.py",),
    ("change.py", "--times"),
)

if __name__ == "__main__":
    missed = []
    for run in RUNS:
        print(f"\n## {' '.join(run)}", flush=True)
        if subprocess.run([sys.executable, *run], cwd=HERE, check=False).returncode:
            missed.append(" ".join(run))
    sys.exit(f"Failed, or missed a target: {'; '.join(missed)}" if missed else 0)
