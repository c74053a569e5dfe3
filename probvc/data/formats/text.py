"""Text as people save and spell it."""

import unicodedata
from pathlib import Path

import chardet

from probvc.data.formats import limits

# A table has too few words to tell the code pages apart, so the only one is that of Excel's plain "CSV".
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def read_text(path: Path) -> str:
    limits.check(str(path), path.stat().st_size, limits.WHOLE_BYTES)
    content = path.read_bytes()
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
    return content.decode(found["encoding"] or "utf-8", "replace")


def plain(word: str) -> str:
    """One spelling for all that differ only in letter case, spacing, invisible marks or the encoding of accents."""
    if not word.isascii():
        word = "".join(each for each in unicodedata.normalize("NFKC", word) if unicodedata.category(each) != "Cf")
    return " ".join(word.replace("\0", "").casefold().split())


def as_cell(text: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return f"'{text}" if text.startswith(tuple("=+-@\t\r")) else text
