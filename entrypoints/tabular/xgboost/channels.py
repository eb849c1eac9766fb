"""Reads the channels. For one of AWS's tags, it refuses what that image does."""

from pathlib import Path

from sagedock_contract.aws_images import AwsImage
from sagedock_contract.config import JobConfig
from sagedock_contract.errors import UserError
from sagedock_contract.media_types import essence
from sagedock_contract.text import some_of
from sagemaker_xgboost_container.data_utils import Rows, read_rows

from common import job

_BY_SUFFIX = {".csv": "csv", ".parquet": "parquet"}


def read_channels(
    config: JobConfig, has_weights: bool, image: AwsImage, is_literal: bool
) -> dict[str, Rows | None]:
    folders = {name: folder for name, folder in job.channels().items() if name != "code"}
    if "train" not in folders or folders.keys() - {"train", "validation"}:
        found = ", ".join(job.channels()) or "none"
        raise UserError(f"The channels must be train and perhaps validation, but are: {found}.")
    data, of_train = {}, None
    for name, folder in sorted(folders.items()):
        channel = config.channels[name]
        if channel["TrainingInputMode"] == "Pipe":
            raise UserError(f"The channel {name} is in Pipe mode. Use File or FastFile.")
        own = channel.get("ContentType") or (None if is_literal else _by_suffix(folder))
        if image.is_xgboost:
            _require_as_aws(name, folder, own or "", image)
        of_train = own if name == "train" else of_train
        content_type = of_train if image.is_xgboost else own or of_train
        is_weighted = has_weights and (name == "train" or image.xgboost_version >= (1, 2))
        data[name] = read_rows(folder, content_type, is_weighted)
    return data


def _by_suffix(folder: Path) -> str | None:
    suffixes = (path.suffix.lower() for path in sorted(folder.rglob("[!._]*")))
    return next((_BY_SUFFIX[each] for each in suffixes if each in _BY_SUFFIX), None)


def _require_as_aws(name: str, folder: Path, content_type: str, image: AwsImage) -> None:
    if content_type != essence(content_type):
        raise UserError(
            f"Channel configuration for '{name}' channel is not supported: {image} refuses the "
            f"content type {content_type!r}. Write {essence(content_type)}."
        )
    if hidden := [str(path.relative_to(folder)) for path in folder.rglob(".*") if path.is_file()]:
        raise UserError(
            f"Hidden file found in the data path! {image} refuses those. "
            f"Remove {some_of(sorted(hidden))} from the channel {name}."
        )
