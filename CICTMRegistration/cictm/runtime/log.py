"""Listening to the library's log, the logger `cictm`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def logging_to(handler: logging.Handler, level: int) -> Iterator[None]:
    """In the block, `handler` gets what the library logs at `level` or above. Blocks may nest, with one handler too."""
    logger = logging.getLogger("cictm")
    earlier_level = logger.level
    is_new = handler not in logger.handlers
    logger.addHandler(handler)
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(earlier_level)
        if is_new:
            logger.removeHandler(handler)
