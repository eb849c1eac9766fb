"""Runs the docs' snippets, and writes down which hosts the requests would ask for."""

import json
import sys
from contextlib import suppress
from pathlib import Path

from botocore.client import BaseClient
from botocore.validate import validate_parameters


class EnoughError(BaseException):
    """Ends a statement once it has made its request. The SDKs catch every ordinary exception."""


def record(client, operation, request):
    validate_parameters(request, client.meta.service_model.operation_model(operation).input_shape)
    if operation == "CreateEndpointConfig":
        sent[name]["endpoint"] = request["ProductionVariants"][0].get("InferenceAmiVersion")
    elif operation == "CreateTransformJob":
        sent[name]["transform"] = request["TransformResources"].get("TransformAmiVersion")
    else:
        return {}
    raise EnoughError


def trained_estimator():
    from sagemaker.estimator import Estimator

    class Trained(Estimator):
        model_data = "s3://bucket/model.tar.gz"

    return Trained(IMAGE, "arn:aws:iam::123456789012:role/unused", 1, "ml.g5.xlarge")


IMAGE = "example/image:gpu"
BaseClient._make_api_call = record
sent = {}
for name, snippet in json.loads(sys.argv[1]).items():
    sent[name] = {}
    names = {"estimator": trained_estimator(), "inference_image": IMAGE} if "v2" in name else {}
    for paragraph in snippet.split("\n\n"):
        with suppress(EnoughError):
            exec(paragraph, names)
Path("result.json").write_text(json.dumps(sent))
