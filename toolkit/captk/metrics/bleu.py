"""BLEU (Papineni et al., 2002), from counts that add up over captions."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from captk.metrics.ngrams import ORDERS, Tokens, ngrams


def bleu_counts(candidate: Tokens, references: Sequence[Tokens]) -> list[int]:
    """Clipped matches for each order, the candidate's n-grams for each order, and the closest reference's length."""
    theirs = [Counter(ngrams(reference)) for reference in references]
    matches = [0] * ORDERS
    for ngram, count in Counter(ngrams(candidate)).items():
        matches[len(ngram) - 1] += min(count, max(counts.get(ngram, 0) for counts in theirs))
    closest = min(map(len, references), key=lambda length: (abs(length - len(candidate)), length))
    return [*matches, *(max(0, len(candidate) - order) for order in range(ORDERS)), closest]


def bleu(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """(..., 9) counts of one caption, or summed over a corpus, to (..., 4): BLEU-1 to BLEU-4."""
    matches, guesses, reference_length = counts[..., :ORDERS], counts[..., ORDERS:-1], counts[..., -1:]
    # pycocoevalcap's two constants. They decide the score of a caption that is shorter than the order.
    tiny, small = 1e-15, 1e-9
    precision = np.cumprod((matches + tiny) / (guesses + small), axis=-1) ** (1 / np.arange(1, ORDERS + 1))
    brevity = np.exp(np.minimum(0, 1 - (reference_length + small) / (guesses[..., :1] + tiny)))
    return precision * brevity
