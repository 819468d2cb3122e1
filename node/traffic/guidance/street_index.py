"""Matches a query against a map's street names and road numbers."""

import re
import unicodedata
from difflib import get_close_matches
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from roadword.node.roads.map_cache import cache_per_map
from roadword.node.roads.network import RoadMap
from roadword.node.roads.streets import Streets, get_streets

MIN_SIMILARITY = 0.8
MIN_FRAGMENT_LENGTH = 4  # of a word that may match within another, or with a spelling error
_CHUNK_SIZE = 1000  # streets that are normalized at once, which bounds the temporary strings
_SYNONYMS = [
    group.split()
    for group in (
        *(
            "n north",
            "s south",
            "e east",
            "w west",
            "ne northeast",
            "nw northwest",
            "se southeast",
            "sw southwest",
        ),
        *(
            "st street",
            "st saint",
            "rd road",
            "ave av avenue",
            "blvd bd boulevard",
            "dr drive",
            "ln lane",
            "ct court",
        ),
        *("pl place", "sq square", "hwy highway", "pkwy parkway", "expy expressway", "mt mount"),
        *(
            "r rua rue",
            "av avda avenida",
            "tv trav travessa",
            "dr doutor doctor",
            "s sao san",
            "sta santa",
            "sto santo",
        ),
        *("d dom", "str strasse", "pl platz plaza"),
    )
]
_LETTERS = {"ø": "o", "æ": "ae", "œ": "oe", "ł": "l", "đ": "d", "\u0131": "i"}  # NFKD keeps them


class Match(IntEnum):
    """How a name matches a query, from best to worst."""

    EXACT = 0
    WORDS = 1  # the name has further words
    PREFIX = 2
    FRAGMENT = 3
    SIMILAR = 4
    NONE = 5


def normalize_text(text: str) -> str:
    """Return `text` without case, accents or punctuation, and with digits as separate words. Lines remain."""
    text = re.sub(r"[\u0300-\u036f'\u2019]", "", unicodedata.normalize("NFKD", text).casefold())
    text = re.sub(r"[^\w\n]+", " ", re.sub(r"\d+", r" \g<0> ", text))
    for letter, replacement in _LETTERS.items():
        text = text.replace(letter, replacement)
    return re.sub(r"str\b", "strasse", text)  # German compounds, such as Hauptstr.


class StreetIndex:
    """One text with two lines for each street: its name and its road number. Spaces enclose each word."""

    def __init__(self, streets: Streets) -> None:
        chunks = []
        for start in range(0, len(streets), _CHUNK_SIZE):
            indices = range(start, min(start + _CHUNK_SIZE, len(streets)))
            lines = "".join(f" {name} \n {ref} \n" for name, ref, _, _ in map(streets.get_street, indices))
            chunks.append(normalize_text(lines).encode())
        self._text = b"".join(chunks)
        self._line_ends = np.flatnonzero(np.frombuffer(self._text, np.uint8) == ord("\n")).astype(np.int32)
        counts = ((len(words), len(set(words))) for words in map(bytes.split, self._text.splitlines()))
        self._word_counts = np.fromiter(counts, (np.int16, 2))  # of all words, and of distinct ones

    def match_query(self, query: str) -> NDArray[np.uint8]:
        """Return the Match of `query` for each street, as a row for its name and its road number."""
        words = normalize_text(query).split()
        matches = np.full(len(self._line_ends), Match.WORDS if words else Match.NONE, np.uint8)
        for word in set(words):
            np.maximum(matches, self._match_word(word), out=matches)
        is_complete = (self._word_counts == (len(words), len(set(words)))).all(axis=1)
        matches[(matches == Match.WORDS) & is_complete] = Match.EXACT
        if len(words) > 1:  # a compound that was typed as several words
            matches[self._find_lines(f"\n {normalize_text(''.join(words))} \n")] = Match.EXACT
        return matches.reshape(-1, 2)

    def _match_word(self, word: str) -> NDArray[np.uint8]:
        matches = np.full(len(self._line_ends), Match.NONE, np.uint8)
        # German and Danish letters have two-letter spellings.
        spellings = {word, re.sub(r"([aou])e|(a)a", r"\1\2", word)}
        for spelling in spellings:
            if len(word) >= MIN_FRAGMENT_LENGTH or not word.isascii():
                matches[self._find_lines(spelling)] = Match.FRAGMENT
        for spelling in spellings:
            matches[self._find_lines(f" {spelling}")] = Match.PREFIX
        for spelling in spellings.union(*(group for group in _SYNONYMS if word in group)):
            matches[self._find_lines(f" {spelling} ")] = Match.WORDS
        if len(word) >= MIN_FRAGMENT_LENGTH and matches.min() == Match.NONE:
            vocabulary = set(re.findall(rb" (%s\S+)" % re.escape(word[0].encode()), self._text))
            for similar in get_close_matches(word, map(bytes.decode, vocabulary), 5, MIN_SIMILARITY):
                matches[self._find_lines(f" {similar} ")] = Match.SIMILAR
        return matches

    def _find_lines(self, text: str) -> NDArray[np.intp]:
        """Return the index of the line in which each occurrence of `text` ends."""
        ends = (match.end() - 1 for match in re.finditer(re.escape(text.encode()), self._text))
        return self._line_ends.searchsorted(np.fromiter(ends, np.int32))


@cache_per_map
def get_street_index(roads: RoadMap) -> StreetIndex:
    """Return the index of `roads`, which is built at the first search."""
    return StreetIndex(get_streets(roads))
