"""Caption text to the words that are scored: Penn Treebank tokens in lower case, less punctuation."""

import sys
import unicodedata

import regex

_TOKEN = regex.compile(r"\w+(?=n't\b)|n't\b|'(?:s|re|ve|ll|d|m)\b|\w+(?:[-/]\w+)*")


def tokenize(caption: str) -> list[str]:
    return [sys.intern(token) for token in _TOKEN.findall(unicodedata.normalize("NFC", caption).lower())]
