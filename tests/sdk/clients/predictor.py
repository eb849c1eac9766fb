"""SDK v2's Predictor, with nothing but an environment variable to aim it at a local endpoint."""

import json
import sys
from pathlib import Path

import numpy as np
from botocore.exceptions import ClientError
from sagemaker.deserializers import JSONDeserializer
from sagemaker.predictor import Predictor
from sagemaker.pytorch import PyTorchPredictor
from sagemaker.serializers import CSVSerializer

name = json.loads(sys.argv[1])["endpoint"]
rows = np.array([[1, 2], [3, 4]], dtype="float32")
by_csv = Predictor(name, serializer=CSVSerializer(), deserializer=JSONDeserializer())
result = {
    "npy": PyTorchPredictor(name).predict(rows, target_model="double.tar.gz").tolist(),
    "csv": by_csv.predict(rows, target_model="triple.tar.gz"),
}
try:
    by_csv.predict(rows, {"ContentType": "image/gif"}, target_model="triple.tar.gz")
except ClientError as error:
    result["refusal"] = [type(error).__name__, error.response["OriginalStatusCode"]]

Path("result.json").write_text(json.dumps(result))
