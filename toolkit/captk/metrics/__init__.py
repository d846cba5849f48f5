"""BLEU, ROUGE-L and CIDEr-D as the COCO caption benchmark computes them, with no Java."""

from captk.metrics.bootstrap import Interval, paired_interval
from captk.metrics.cider import CiderD
from captk.metrics.scores import Scores, score_captions
from captk.metrics.tokenizer import tokenize

__all__ = ["CiderD", "Interval", "Scores", "paired_interval", "score_captions", "tokenize"]
