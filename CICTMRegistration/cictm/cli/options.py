"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cictm import resources
from cictm.options import MOST_THREADS, Device, Lesions, Method, Pair

ADVANCED = "Advanced (rarely needed)"


def advanced(words: str, metavar: str | None = None, *spellings: str) -> Any:
    """An option that the help lists apart, as rarely needed."""
    return typer.Option(*spellings, metavar=metavar, help=words, rich_help_panel=ADVANCED)


def mask_option(role: str, *spellings: str) -> Any:
    """The option for the brain mask of one scan, such as the fixed one."""
    words = f"Your own outline of the brain in the {role} scan: an image that is 0 outside it."
    return advanced(f"{words} Found for you, if left out.", "FILE", *spellings)


def exclude_option(role: str, *spellings: str) -> Any:
    """The option for the exclusion mask (cost-function masking) of one scan, such as the fixed one."""
    words = f"Parts of the {role} scan not to match, in place of any lesions found: an image that is 0 elsewhere."
    return advanced(words, "FILE", *spellings)


Fixed = Annotated[
    str,
    typer.Option(
        metavar="FILE",
        help=f"The scan that stays still. Write mni152 for the built-in standard brain, {resources.TEMPLATE_NAME}.",
    ),
]
Scans = Annotated[
    Path, typer.Option(metavar="TABLE", help="A CSV or TSV table with a column named image, or a BIDS folder.")
]
Output = Annotated[
    Path,
    typer.Option(
        metavar="FOLDER", help="The folder for the results. It is made if needed; an earlier result in it is replaced."
    ),
]
Folder = Annotated[Path, typer.Option(metavar="FOLDER", help="The folder to write to. It is made if needed.")]
MethodOption = Annotated[
    Method,
    typer.Option(
        help="**refined** reshapes the brain, and is the most accurate. **network** reshapes it roughly. "
        "**affine** only moves, turns and stretches it. **rigid** only moves and turns it: "
        "choose that to compare two scans of one person."
    ),
]
PairOption = Annotated[
    Pair,
    typer.Option(
        help="What the scans are. **auto** tells from their anatomy. **people**: two people, or a person and a "
        "template. **sequences**: one patient's other contrast or modality, which is only moved and turned. "
        "**visits**: one patient at two dates, or a distorted EPI scan, which is reshaped gently."
    ),
]
LesionsOption = Annotated[
    Lesions, advanced("Between people, auto finds tumours, cavities and large infarcts, and does not match them.")
]
Smoothness = Annotated[float, advanced("From 0.25 to 10. Larger values reshape more gently.", "X")]
Weights = Annotated[str | None, advanced("Another trained network, or none to use no network.", "FILE|none")]
FixedMask = Annotated[str | None, mask_option("fixed")]
MovingMask = Annotated[str | None, mask_option("moving")]
FixedExclude = Annotated[str | None, exclude_option("fixed")]
MovingExclude = Annotated[str | None, exclude_option("moving")]
Initial = Annotated[
    str | None,
    advanced("A rigid or affine ITK transform to start from, such as the affine.tfm of another result.", "TRANSFORM"),
]
Threads = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        help="How many processor cores to use. All, if left out.",
        min=1,
        max=MOST_THREADS,
        rich_help_panel=ADVANCED,
    ),
]
DeviceOption = Annotated[Device, advanced("auto uses an NVIDIA graphics card (cuda) if one works.")]
Scheduler = Annotated[
    str | None,
    advanced(
        "A running dask scheduler, such as tcp://node1:8786, whose workers see the same files. "
        "Workers on this machine, if left out.",
        "ADDRESS",
    ),
]
Verbose = Annotated[bool, advanced("Also show the traceback of an unexpected error.", None, "--verbose")]
