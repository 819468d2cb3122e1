"""Comparison keys and words of column headings."""

import re
import unicodedata
from functools import lru_cache

AXIS_NAMES = {"lat": "lat|latitude|latitud|breitengrad", "lon": "lon|lng|long|longitude|longitud|laengengrad"}
WORD = re.compile(r"[A-Z]{2,}(?=[A-Z][a-z])|[A-Z]?[^\W\d_A-Z]+\d*|[A-Z]+\d*|\d+")


def create_word_set(text: str) -> frozenset[str]:
    """Return the set of whitespace-separated words in `text`."""
    return frozenset(text.split())


@lru_cache(maxsize=4096)
def split_words(name: str) -> tuple[str, ...]:
    """Split `name` into lower-case words without accents: avgSpeed and "Avg speed" give (avg, speed)."""
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", name))
    return tuple(word.lower() for word in WORD.findall(unaccented))


def normalize_name(name: str) -> str:
    """Return the column name `name` in lower case, without spaces, punctuation and bracketed units."""
    return re.sub(r"\(.*?\)|\[.*?\]|[\W_]", "", name.casefold())
