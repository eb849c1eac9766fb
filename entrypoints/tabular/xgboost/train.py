"""XGBoost's algorithm mode: trains on the `train` channel, and writes xgboost-model."""

import json
import pickle
import re
import sys
import zlib
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import xgboost
from sagedock_contract.aws_images import AwsImage
from sagedock_contract.config import JobConfig, read_config
from sagedock_contract.errors import UserError
from sagedock_contract.files import published
from sagedock_contract.paths import Layout
from sagedock_contract.tables import NAMES_ATTRIBUTE
from sagemaker_xgboost_container.data_utils import Rows, read_rows
from sagemaker_xgboost_container.distributed import rabit_run
from xgboost import collective

import metrics
from callbacks import Progress, checkpoints_in
from common import job
from settings import Settings, read_settings

_CHANNELS = ("train", "validation")
_BY_SUFFIX = {".csv": "csv", ".parquet": "parquet"}


def main() -> None:
    stop, image = job.StopRequest(), AwsImage.from_environment()
    if image.repository and not image.is_xgboost:
        raise UserError(f"{image} has no algorithm of its own. Give the job a script.")
    config = read_config(Layout.from_environment())
    settings = read_settings(config.hyperparameters, image)
    if "train" not in job.channels() or job.channels().keys() - _CHANNELS:
        found = ", ".join(job.channels()) or "none"
        raise UserError(f"The channels must be train and perhaps validation, but are: {found}.")
    data = {
        name: _read(name, config, settings, image) for name in _CHANNELS if name in job.channels()
    }
    hosts, host = config.resources.hosts, config.resources.current_host
    is_sharded = config.channels["train"].get("S3DistributionType") == "ShardedByS3Key"
    work = partial(_train, data, is_sharded, settings, image, stop)
    rabit_run(work, {}, data["train"] is not None, hosts, host)


def _read(name: str, config: JobConfig, settings: Settings, image: AwsImage) -> Rows | None:
    channel, folder = config.channels[name], job.channels()[name]
    if channel["TrainingInputMode"] == "Pipe":
        raise UserError(f"The channel {name} is in Pipe mode. Use File or FastFile.")
    content_type = channel.get("ContentType")
    # AWS's images take a channel with no type for LIBSVM, but `sagedock train` cannot name one.
    if not content_type and not image.is_xgboost:
        suffixes = (path.suffix.lower() for path in sorted(folder.rglob("[!._]*")))
        content_type = next((_BY_SUFFIX[each] for each in suffixes if each in _BY_SUFFIX), None)
    return read_rows(folder, content_type, settings.has_weights)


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
    earlier = checkpoints_in(folder)[-1:] if collective.get_rank() == 0 else []
    saved = collective.broadcast(earlier[0].read_bytes() if earlier else b"", 0)
    booster = xgboost.Booster(model_file=bytearray(saved)) if saved else None
    done = 0 if booster is None else booster.num_boosted_rounds()
    if earlier:
        print(f"Resuming from {earlier[0].name}, after {done} rounds")
    progress, parameters = Progress(folder, stop), settings.parameters
    extra = [name for name in settings.metrics if name in metrics.EXTRA_METRICS]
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
        callbacks=[progress, *_early_stopping(settings, "validation" in matrices)],
    )
    if names:  # With XGBoost's own feature_names, a script's model would refuse rows without them.
        booster.set_attr(**{NAMES_ATTRIBUTE: json.dumps(names[1:])})
    if collective.get_rank() == 0 and (settings.saves_when_stopped or not progress.was_stopped):
        with published(job.model_dir() / "xgboost-model") as file:
            is_pickled = image.is_xgboost_up_to(1, 2, 2)
            # sagedock_guards makes either form one that AWS's older XGBoost reads rightly.
            file.write(pickle.dumps(booster) if is_pickled else booster.save_raw("ubj"))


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


def _early_stopping(settings: Settings, has_validation: bool) -> list[Any]:
    if not settings.early_stopping_rounds:
        return []
    if not (has_validation and settings.metrics):
        print("early_stopping_rounds has no effect without a validation channel and an eval_metric")
        return []
    stopping = xgboost.callback.EarlyStopping(
        rounds=settings.early_stopping_rounds,
        metric_name=settings.metrics[-1],
        data_name="validation",
        maximize=metrics.is_maximized(settings.metrics[-1]),
        save_best=settings.parameters.get("booster") != "gblinear",  # which cannot be cut
    )
    return [stopping]


if __name__ == "__main__":
    try:
        main()
    except (UserError, xgboost.core.XGBoostError) as error:
        message = re.sub(r"^\[[\d:]+\] \S+: ", "", str(error).partition("Stack trace:")[0])
        sys.exit(f"error: {' '.join(message.split())}")
