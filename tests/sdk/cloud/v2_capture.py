"""SDK v2 as for AWS: data capture on an endpoint, switched off and on again, and in a transform."""

import json
from pathlib import Path

import sagemaker
from sagemaker.deserializers import CSVDeserializer
from sagemaker.inputs import BatchDataCaptureConfig
from sagemaker.model_monitor import DataCaptureConfig
from sagemaker.s3 import S3Downloader
from sagemaker.serializers import CSVSerializer
from sagemaker.sklearn import SKLearn

session = sagemaker.Session()
machine = {"instance_type": "ml.m5.large", "role": sagemaker.get_execution_role()}
estimator = SKLearn("scripts/sklearn/train.py", "1.2-1", **machine)
estimator.fit({"train": session.upload_data("line")})


def lines_below(address):
    files = S3Downloader.list(address)
    return [line for each in files for line in S3Downloader.read_file(each).splitlines()]


capture = DataCaptureConfig(enable_capture=True, sampling_percentage=100)
predictor = estimator.deploy(
    1, "ml.m5.large", CSVSerializer(), CSVDeserializer(), data_capture_config=capture
)
predictor.predict([[1]], inference_id="first")
predictor.disable_data_capture()
predictor.predict([[2]])
predictor.update_data_capture_config(capture)
predictor.predict([[3]])
predictor.disable_data_capture()
monitors = predictor.list_monitors()
predictor.delete_endpoint()

root = f"s3://{session.default_bucket()}/batch-capture"
transformer = estimator.transformer(1, "ml.m5.large", accept="text/csv")
transformer.transform(
    session.upload_data("batch", key_prefix="batch"),
    content_type="text/csv",
    split_type="Line",
    batch_data_capture_config=BatchDataCaptureConfig(root, generate_inference_id=True),
)
[[folder, output]] = map(json.loads, lines_below(f"{root}/output/"))
result = {
    "records": list(map(json.loads, lines_below(capture.destination_s3_uri))),
    "monitors": monitors,
    "rows": S3Downloader.read_file(folder["prefix"] + output).splitlines(),
}
Path("result.json").write_text(json.dumps(result))
