"""What a column's header says: a name, and in brackets a unit or a qualifier, as in "Age (months)"."""

import re
from typing import NamedTuple

from cictm.io.tables import plain

# Other names for a column. Passing over "Subject ID" would let one person into two parts of the split.
ALIASES = {
    **dict.fromkeys(("subjectid", "participant", "participantid", "patientid", "ptid"), "subject"),
    **dict.fromkeys(("siteid", "centre", "center"), "site"),
    "gender": "sex",
}
SCAN_WORDS = ("scan", "mri", "mr", "acq", "acquisition")
VISIT_WORDS = ("exam", "study", "session", "visit")
TIME_UNITS = {
    **dict.fromkeys(("y", "yr", "yrs", "year", "years"), "years"),
    **dict.fromkeys(("m", "mo", "mos", "mon", "mth", "mths", "month", "months"), "months"),
    **dict.fromkeys(("w", "wk", "wks", "week", "weeks"), "weeks"),
    **dict.fromkeys(("d", "day", "days"), "days"),
}
_FILLERS = ("in", "at", "of", "the", "time", "old", "iso", "utc", "decimal")
_ORIGINS = ("since", "from", "after", "baseline", "bl", "first", "initial")
_DATE_FORMAT = re.compile(r"[dmy]+")


class Header(NamedTuple):
    """`name` is without letter case or punctuation. `words` are those in brackets, in lower case."""

    name: str
    words: list[str]

    @staticmethod
    def of(text: str) -> "Header":
        """Round and square brackets are alike."""
        name, _, bracketed = text.replace("[", "(").partition("(")
        return Header(plain(name), re.findall(r"[^\W\d_]+", bracketed.lower()))

    @property
    def time_unit(self) -> str:
        """Years, months, weeks or days, if the brackets name one, and otherwise empty."""
        return next((TIME_UNITS[word] for word in self.words if word in TIME_UNITS), "")

    @property
    def is_of_the_scan(self) -> bool:
        """Whether nothing in the brackets ties a time to another event, as "at diagnosis" or "downloaded" does."""
        known = {*TIME_UNITS, *SCAN_WORDS, *VISIT_WORDS, *_FILLERS}
        if self.name in TIME_UNITS:
            known.update(_ORIGINS)
        return all(word in known or _DATE_FORMAT.fullmatch(word) for word in self.words)
