"""The paper's experiment: encoders and their fusions against word embeddings."""

from captk.study.results import Cell, Contrast, Latency, Outcome, Study
from captk.study.run import study

__all__ = ["Cell", "Contrast", "Latency", "Outcome", "Study", "study"]
