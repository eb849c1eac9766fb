"""Splits the data three ways, as CSV with the label first and no header."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

features, labels = load_breast_cancer(return_X_y=True)
rows = np.column_stack([labels, features])
train, rest = train_test_split(rows, test_size=0.4, stratify=labels, random_state=0)
validation, test = train_test_split(rest, test_size=0.5, stratify=rest[:, 0], random_state=0)

for name, part in (("train", train), ("validation", validation), ("test", test)):
    np.savetxt(Path("/opt/ml/processing", name, f"{name}.csv"), part, fmt="%g", delimiter=",")
    print(f"{name}: {len(part)} rows")
