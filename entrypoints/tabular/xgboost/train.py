"""XGBoost's algorithm mode: trains on the `train` channel, and writes xgboost-model."""

import json
import os
import pickle
import re
import sys
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import xgboost
from sagedock_contract.aws_images import AwsImage
from sagedock_contract.config import read_config
from sagedock_contract.errors import UserError
from sagedock_contract.files import published
from sagedock_contract.paths import Layout
from sagedock_contract.rows import version_key
from sagedock_contract.tables import NAMES_ATTRIBUTE
from sagemaker_xgboost_container.checkpointing import load_checkpoint
from sagemaker_xgboost_container.data_utils import Rows
from sagemaker_xgboost_container.distributed import rabit_run
from xgboost import collective

import metrics
from callbacks import Progress
from channels import read_channels
from common import job
from defaults import with_defaults
from settings import Settings, read_settings


def main() -> None:
    stop, image = job.StopRequest(), AwsImage.from_environment().for_algorithm()
    if image.is_scikit_learn:
        raise UserError(f"{image} has no algorithm of its own. Give the job a script.")
    layout = Layout.from_environment()
    # A request to SageMaker's API is taken at its word. `sagedock train` has no ARN: it writes
    # hyperparameters as JSON, and cannot name a content type.
    is_literal = image.is_xgboost and "TRAINING_JOB_ARN" in os.environ
    config, settings = read_config(layout), read_settings(layout, image, is_literal)
    data = read_channels(config, settings.has_weights, image, is_literal)
    hosts, host = config.resources.hosts, config.resources.current_host
    is_sharded = config.channels["train"].get("S3DistributionType") == "ShardedByS3Key"
    work = partial(_train, data, is_sharded, settings, image, stop)
    rabit_run(work, {}, data["train"] is not None, hosts, host)


def _train(
    data: dict[str, Rows | None],
    is_sharded: bool,
    settings: Settings,
    image: AwsImage,
    stop: job.StopRequest,
) -> None:
    assert data["train"]
    names = collective.broadcast(data["train"].names, 0)
    data = {name: rows and rows.arranged(names) for name, rows in data.items()}
    matrices, folder = _matrices(data, is_sharded), job.checkpoint_dir()
    earlier = load_checkpoint(folder)[0] if collective.get_rank() == 0 else None
    saved = collective.broadcast(Path(earlier).read_bytes() if earlier else b"", 0)
    booster = xgboost.Booster(model_file=bytearray(saved)) if saved else None
    done = 0 if booster is None else booster.num_boosted_rounds()
    if earlier:
        print(f"Resuming from {Path(earlier).name}, after {done} rounds")
    progress = Progress(folder, stop, _early_stopping(settings, image, [*matrices][-1]))
    extra = settings.extra_metrics
    parameters = with_defaults(settings.parameters, image, matrices["train"].num_row())
    classes = max(2, int(str(parameters.get("num_class", 2))))
    evaluate = partial(metrics.evaluate, extra, str(parameters.get("objective")), classes)
    booster = xgboost.train(
        parameters,
        matrices["train"],
        max(settings.rounds - done, 0),
        evals=[(matrix, name) for name, matrix in matrices.items()],
        custom_metric=evaluate if extra else None,
        xgb_model=booster,
        verbose_eval=False,
        callbacks=[progress],
    )
    if names:  # With XGBoost's own feature_names, a script's model would refuse rows without them.
        booster.set_attr(**{NAMES_ATTRIBUTE: json.dumps(names[1:])})
    # On every host, since XGBoost consults the others before it saves a model that was cut.
    content = _serialized(booster, image)
    if collective.get_rank() == 0 and (settings.saves_when_stopped or not progress.was_stopped):
        with published(job.model_dir() / "xgboost-model") as file:
            file.write(content)


def _serialized(booster: Any, image: AwsImage) -> Any:
    """In the tag's format. sagedock_guards makes it one that AWS's older XGBoost reads rightly."""
    if image.xgboost_version < (1, 3):
        if best := booster.attr("best_iteration"):  # XGBoost 2 dropped this, which marks the best
            booster.best_ntree_limit = getattr(booster, "best_ntree_limit", int(best) + 1)
        return pickle.dumps(booster, protocol=4)
    is_binary = max(image.xgboost_version, version_key(xgboost.__version__)) < (2,)
    return booster.save_raw("deprecated" if is_binary else "ubj")


def _matrices(data: dict[str, Rows | None], is_sharded: bool) -> dict[str, Any]:
    """Every host must have the same channels and columns, even where its share is empty."""
    assert data["train"]
    if not is_sharded:
        data["train"] = _own_share(data["train"])
    widths = np.array([rows.features.shape[1] if rows else 0 for rows in data.values()], np.int64)
    widths = collective.allreduce(widths, collective.Op.MAX)
    empty = Rows(data["train"].features[:0], data["train"].labels[:0])
    for name, width in zip(data, widths, strict=True):
        if not width:
            raise UserError(f"The channel {name} holds no rows. Check its files.")
    return {name: (rows or empty).widened(widths.max()).to_dmatrix() for name, rows in data.items()}


def _own_share(rows: Rows) -> Rows:
    """Rows that every host has must count once, or they would outweigh lambda and the like."""
    hosts = collective.get_world_size()
    if hosts == 1:
        return rows
    values = rows.features.data if scipy.sparse.issparse(rows.features) else rows.features
    digest = zlib.crc32(np.ascontiguousarray(values).data, zlib.crc32(rows.labels.tobytes()))
    extremes = collective.allreduce(np.array([digest, -digest], np.int64), collective.Op.MAX)
    # Folders that were mounted by hand may hold shards without saying so.
    return rows.dealt(collective.get_rank(), hosts) if extremes[0] == -extremes[1] else rows


def _early_stopping(settings: Settings, image: AwsImage, last_channel: str) -> Any:
    if not settings.early_stopping_rounds:
        return None
    # These tags leave it to XGBoost, which watches whatever comes last, and keeps every round.
    is_old = image.xgboost_version < (1, 3)
    if not (is_old or (last_channel == "validation" and settings.stopping_metric)):
        print("early_stopping_rounds has no effect without a validation channel and an eval_metric")
        return None
    name = settings.stopping_metric
    return xgboost.callback.EarlyStopping(
        rounds=settings.early_stopping_rounds,
        metric_name=name,
        data_name=last_channel,
        maximize=metrics.is_maximized(name) if name else None,
        # A linear model cannot be cut.
        save_best=not is_old and settings.parameters.get("booster") != "gblinear",
    )


if __name__ == "__main__":
    try:
        main()
    except (UserError, xgboost.core.XGBoostError) as error:
        message = re.sub(r"^\[[\d:]+\] \S+: ", "", str(error).partition("Stack trace:")[0])
        sys.exit(f"error: {' '.join(message.split())}")
