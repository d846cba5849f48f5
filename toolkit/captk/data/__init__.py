"""Photos with captions, from the formats that they are passed around in."""

from captk.data.dataset import Dataset, Example, Split
from captk.data.reading import read_dataset

__all__ = ["Dataset", "Example", "Split", "read_dataset"]
