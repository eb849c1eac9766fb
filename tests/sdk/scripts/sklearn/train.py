"""Fits a line with a penalty of --alpha. As a handler it has only model_fn."""

import argparse
import os

import joblib
import numpy as np
from sklearn.linear_model import Ridge


def model_fn(model_dir):
    return joblib.load(f"{model_dir}/model.joblib")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--alpha", type=float, default=0)
    rows = np.loadtxt(f"{os.environ['SM_CHANNEL_TRAIN']}/line.csv", delimiter=",")
    model = Ridge(parser.parse_args().alpha).fit(rows[:, 1:], rows[:, 0])
    print(f"r2={model.score(rows[:, 1:], rows[:, 0])}")
    joblib.dump(model, f"{os.environ['SM_MODEL_DIR']}/model.joblib")
