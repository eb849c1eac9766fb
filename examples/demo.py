"""`make demo`: train two classifiers, serve both from one endpoint, and measure their accuracy."""

import io
import sys
import time
from pathlib import Path

import numpy as np
from demo_data import find_data, read_test_set

import sagedock
from sagedock.images.engine import engine_problem, has_image

MODELS: dict[str, dict[str, object]] = {"one-epoch": {"epochs": 1}, "defaults": {}}
IMAGES_PER_REQUEST = 1000


def prepare_runner() -> str:
    if problem := engine_problem():
        print(f"{problem}, so the demo uses the process runner.", flush=True)
        return "process"
    for job in ("training", "inference"):
        if not has_image(f"sagedock/pytorch-{job}:cpu"):
            sagedock.build_images("pytorch", job=job)
    return "docker"


def accuracy(endpoint: sagedock.Endpoint, model: str, data: Path) -> float:
    images, labels = read_test_set(data)
    answers = []
    for start in range(0, len(images), IMAGES_PER_REQUEST):
        body = io.BytesIO()
        np.save(body, images[start : start + IMAGES_PER_REQUEST])
        reply = endpoint.invoke(
            body.getvalue(),
            content_type="application/x-npy",
            accept="application/json",
            model=model,
        )
        if reply.status != 200:
            sys.exit(f"{model} answered {reply.status}: {reply.body.decode()}")
        answers += reply.json()["labels"]
    return float(np.mean(np.array(answers) == labels))


def main() -> None:
    runner = prepare_runner()
    data_name, data = find_data()
    store = Path("sagedock-jobs", time.strftime("demo-%Y%m%d-%H%M%S"))
    for name, hyperparameters in MODELS.items():
        job = sagedock.TrainingJob(
            name=name,
            channels={"data": data},
            hyperparameters=hyperparameters,
            jobs_folder=store,
            runner=runner,
        )
        result = sagedock.train(job)
        if result.status != "Completed":
            sys.exit(f"{result.status}: {result.reason}")

    with sagedock.Endpoint(store, runner=runner, quiet=True) as endpoint:
        scores = {name: accuracy(endpoint, f"{name}/model.tar.gz", data) for name in MODELS}
    print(f"\nAccuracy on the test set of {data_name}, measured through one endpoint:")
    for name, score in scores.items():
        print(f"  {name + '/model.tar.gz':24}{score:.1%}")
    print(f"\nServe them again with: .venv/bin/sagedock serve {store} --runner {runner}")


if __name__ == "__main__":
    try:
        main()
    except sagedock.UserError as error:
        sys.exit(str(error))
