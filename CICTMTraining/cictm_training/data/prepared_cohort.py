"""A prepared folder: the list of its scans, their split, and where their files are."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from cictm.errors import InputError
from cictm.io import output_dir
from cictm.io.atomic import replacing

FORMAT = 1
LIST = "prepared.json"
TABLE = "split.csv"
FIGURE = "cohort.png"
SCANS = "prepared_scans"
TEMPLATE_KEY = "template"
_KIND = "prepared cohort"


@dataclass(frozen=True)
class Record:
    """One row of the cohort. A scan that was left out has a `problem`, and neither a `part` nor a `key`."""

    image: str
    subject: str
    person: str
    site: str
    age: float | None
    sex: str
    labelled: bool
    key: str = ""
    part: str = ""
    problem: str = ""

    @property
    def image_key(self) -> str:
        """The part of the key that does not change with the labels or masks."""
        return self.key.partition("-")[0]

    @property
    def lacks_subject(self) -> bool:
        """Whether the scan counts as a person of its own, because nothing says whose it is."""
        return self.subject == self.image


@dataclass(frozen=True)
class Prepared:
    """A prepared cohort. `parts` and `image_parts` remember each person and image that it has ever held."""

    folder: Path
    records: list[Record]
    parts: dict[str, str]
    image_parts: dict[str, str]

    @staticmethod
    def read(folder: Path) -> "Prepared":
        """The prepared cohort in a folder."""
        if not (folder / LIST).exists():
            raise InputError(f"The folder {str(folder)!r} holds no prepared cohort; run cictm prepare first.")
        document = output_dir.read_document(folder / LIST, _KIND, FORMAT)
        records = [Record(**record) for record in document["scans"]]
        return Prepared(folder, records, document["parts"], document["image_parts"])

    def write(self, draw: Callable[[Path], None] | None = None) -> None:
        """Replace the list, a table of it for people to read, and the figure that `draw` writes to a path, together."""
        rows = [asdict(record) for record in self.records]
        content = {"scans": rows, "parts": self.parts, "image_parts": self.image_parts}
        texts = {
            LIST: output_dir.as_document(_KIND, FORMAT, content),
            TABLE: output_dir.as_csv(("image", "subject", "site", "age", "sex", "part", "problem"), rows),
        }
        with replacing(self.folder, LIST, lambda _names: [FIGURE]) as staging:
            output_dir.stage(staging, texts)
            if draw:
                draw(staging / FIGURE)

    def part(self, name: str) -> list[Record]:
        """The scans of train, validation or test, in an order that does not depend on the table's."""
        return sorted((record for record in self.records if record.part == name), key=lambda record: record.key)

    @property
    def left_out(self) -> list[Record]:
        """The scans that could not be prepared."""
        return [record for record in self.records if record.problem]

    @property
    def fingerprint(self) -> str:
        """A digest that two folders share exactly if they train on the same scans. It reveals nothing about them."""
        images = " ".join(record.image_key for record in self.part("train"))
        return hashlib.sha256(images.encode()).hexdigest()[:16]


def scan_file(folder: Path, key: str) -> Path:
    """Where a prepared folder keeps a scan."""
    return folder / SCANS / f"{key}.npz"
