"""The demo runs from a built wheel, outside the checkout and with no network."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

# Runs the demo from the unpacked wheel, and fails on any attempt to reach a network.
DEMO = """
import sys
def offline(event, _arguments):
    assert event not in ("socket.connect", "socket.getaddrinfo"), event
sys.addaudithook(offline)
sys.path.insert(0, "site")
import cictm.__main__, cictm.resources
print(cictm.resources.WEIGHTS)
cictm.__main__.app(["demo"])
"""


def test_the_demo_runs_from_the_wheel(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=Path(__file__).parents[1],
        check=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert any(name.endswith("licenses/NOTICE") for name in wheel.namelist())
        wheel.extractall(tmp_path / "site")
    demo = subprocess.run([sys.executable, "-c", DEMO], cwd=tmp_path, capture_output=True, text=True)
    assert (demo.returncode, demo.stderr) == (0, "")
    assert Path(demo.stdout.splitlines()[0]).is_relative_to(tmp_path.resolve())
    report = json.loads((tmp_path / "cictm-demo" / "report.json").read_text())
    assert (report["verdict"], report["moving"]["mask"]) == ("pass", "network")
    assert report["quality"]["correlation"] > report["quality"]["correlation_linear"] + 0.1
