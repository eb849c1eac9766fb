"""Script mode with the helpers of AWS's XGBoost image, for training and for serving."""

import json
import os

import smdebug.xgboost as smd
import xgboost

from sagemaker_containers.beta.framework import content_types, encoders, env, worker  # noqa: F401
from sagemaker_xgboost_container import distributed, encoder
from sagemaker_xgboost_container.data_utils import get_dmatrix


def model_fn(model_dir):
    return xgboost.Booster(model_file=f"{model_dir}/model.json")


def input_fn(body, content_type):
    return encoder.decode(body, content_type)


def output_fn(prediction, accept):
    return worker.Response(encoders.encode(prediction, accept), mimetype=accept)


def train(rows, is_master):
    hooks = [smd.Hook.create_from_json_file()] if is_master else []
    parameters = {"eta": 0.5, "lambda": 0}
    model = xgboost.train(parameters, rows, 60, evals=[(rows, "train")], callbacks=hooks)
    if is_master:
        model.save_model(f"{os.environ['SM_MODEL_DIR']}/model.json")


if __name__ == "__main__":
    hosts = json.loads(os.environ["SM_HOSTS"])
    distributed.wait_hostname_resolution(hosts)
    rows = get_dmatrix(os.environ["SM_CHANNEL_TRAIN"], "csv")
    host = os.environ["SM_CURRENT_HOST"]
    distributed.rabit_run(
        train, {"rows": rows}, rows is not None, hosts, host, update_rabit_args=True
    )
