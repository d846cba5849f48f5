"""The paper's experiment: encoders and their fusions against word embeddings."""

from captk.study.results import Cell, Study
from captk.study.run import study

__all__ = ["Cell", "Study", "study"]
