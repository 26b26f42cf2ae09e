"""Stores small models, which every later version must load whole.

Run `python -m tests.classify.make_fixture` when the index's format or the model's version is new.
Once they are released, their fixture must never be made again.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from annidx import KNNClassifier
from annidx.classify.training import VERSION
from annidx.storage.codec import FORMAT_VERSION
from tests.classify.data import PEOPLE, SEXES

FIXTURES = Path(__file__).with_name("fixtures")
CURRENT = FIXTURES / f"format-{FORMAT_VERSION}-model-{VERSION}.tar.xz"


def store(folder):
    text = KNNClassifier(
        3,
        scale="standard",
        reject_distance=2.0,
        reject_ties=True,
        min_confidence=0.6,
        reject_label="不明",
    ).fit(pd.DataFrame(PEOPLE, columns=["height", "weight"]), list("男女女男男女"))
    text.metadata["label_column"] = "sex"
    numbers = KNNClassifier(2, metric="l1", weights="distance", eps=0.5)
    numbers.fit(PEOPLE.astype(np.float32), np.uint8([0, 1, 2, 3, 4, 5]), among=[0, 1, 4])
    narrow = KNNClassifier(
        3, dtype="uint8", recall=0.9, reject_distance=np.inf, min_confidence=2 / 3
    )
    narrow.fit(PEOPLE, SEXES).save(Path(folder, "narrow"))
    weighted = KNNClassifier(3, class_weight={"M": 2}, max_reject=0.5, reject_label="?")
    weighted.fit(PEOPLE, SEXES).calibrate(PEOPLE + 1, SEXES).save(Path(folder, "weighted"))
    text.save(Path(folder, "text"))
    numbers.save(Path(folder, "numbers"))


def main():
    with tempfile.TemporaryDirectory() as folder:
        store(folder)
        print(shutil.make_archive(str(CURRENT).removesuffix(".tar.xz"), "xztar", folder))


if __name__ == "__main__":
    main()
