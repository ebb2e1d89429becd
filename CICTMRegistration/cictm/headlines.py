"""Each verdict in words. It stands apart so that the command can have it without loading torch."""

HEADLINES = {
    "pass": "Alignment checks passed",
    "check": "Look at this result carefully before you use it",
    "fail": "Do not use this result",
}
