"""Errors that say which file is at fault."""

from collections.abc import Iterator
from contextlib import contextmanager


class FileError(ValueError):
    """Its message already names the file."""


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Report whatever goes wrong inside, in whichever library, as a fault of `source`."""
    try:
        yield
    except FileError, MemoryError, ImportError:
        raise
    except Exception as error:  # codecs and parsers each have exception types of their own
        raise FileError(f"Cannot read {source}: {error}") from error
