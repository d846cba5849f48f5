"""ROUGE-L (Lin, 2004) as the COCO benchmark has it: the best precision and the best recall over the references."""

from collections.abc import Sequence

from captk.metrics.ngrams import Tokens

_BETA = 1.2


def rouge_l(candidate: Tokens, references: Sequence[Tokens]) -> float:
    common = [_longest_common_subsequence(candidate, reference) for reference in references]
    if not any(common):
        return 0.0
    precision = max(common) / len(candidate)
    recall = max(length / len(reference) for length, reference in zip(common, references, strict=True) if length)
    return (1 + _BETA**2) * precision * recall / (recall + _BETA**2 * precision)


def _longest_common_subsequence(a: Tokens, b: Tokens) -> int:
    row = [0] * (len(b) + 1)
    for token in a:
        above, row = row, [0]
        for index, other in enumerate(b):
            row.append(above[index] + 1 if token == other else max(above[index + 1], row[index]))
    return row[-1]
