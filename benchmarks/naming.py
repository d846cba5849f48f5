"""How often a model names the thing in a photo, and how well its confidence tells when."""

import argparse
import csv
import re
from pathlib import Path

import numpy as np

import captk
from captk.reporting.tables import aligned, figure


def is_named(caption: str, name: str) -> bool:
    word = name.lower().split()[-1]
    stem = word.removesuffix("s") if len(word) > 3 else word
    return re.search(rf"\b({re.escape(stem)}(s|es|ses)?|{re.escape(stem[:-1])}ies)\b", caption) is not None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", type=Path, help="a CSV file with the columns file and name")
    parser.add_argument("--model")
    options = parser.parse_args()
    rows = list(csv.DictReader(options.names.read_text(encoding="utf-8-sig").splitlines()))
    with captk.Captioner.load(options.model) as captioner:
        print(captioner.describe().splitlines()[0])
        captions = [captioner.caption(options.names.parent / "images" / row["file"]) for row in rows]
    named = np.array([is_named(caption.text, row["name"]) for caption, row in zip(captions, rows, strict=True)])
    print(f"named: {named.mean():.1%} of {len(named)} photos")
    if captions[0].confidence is None:
        return
    confidences = np.array([caption.confidence for caption in captions])
    print(f"AUC of the confidence: {(confidences[named][:, None] > confidences[~named]).mean():.3f}")
    table = [["confidence", "photos", "named"]]
    for fifth in range(5):
        own = named[np.minimum(confidences * 5, 4).astype(int) == fifth]
        share = 100 * own.mean() if len(own) else None
        table.append([f"{fifth / 5:.1f} to {(fifth + 1) / 5:.1f}", str(len(own)), figure(share, 0, "%")])
    print(aligned(table))


if __name__ == "__main__":
    main()
