"""SDK v2 as for AWS: two GPU hosts, then each way to use the model."""

import json
from pathlib import Path

import numpy as np
import sagemaker
from sagemaker.multidatamodel import MultiDataModel
from sagemaker.pytorch import PyTorch

session = sagemaker.Session()
estimator = PyTorch(
    "train.py",
    source_dir="scripts/pytorch",
    role=sagemaker.get_execution_role(),
    framework_version="1.13.1",
    py_version="py39",
    instance_type="ml.p3.2xlarge",
    instance_count=2,
    distribution={"torch_distributed": {"enabled": True}},
    hyperparameters={"scale": 0.5},
)
estimator.fit({"train": session.upload_data("numbers")})
estimator = PyTorch.attach(estimator.latest_training_job.name)
rows, result = np.array([[1], [2]], "float32"), {}

predictor = estimator.deploy(1, "ml.m5.large")
result["deployed"] = predictor.predict(rows).tolist()
predictor.delete_model()
predictor.delete_endpoint()

model = estimator.create_model()
transformer = model.transformer(1, "ml.m5.large", accept="text/csv")
transformer.transform(
    session.upload_data("batch", key_prefix="batch"), content_type="text/csv", split_type="Line"
)
result["transformed"] = sagemaker.s3.S3Downloader.read_file(
    f"{transformer.output_path}/rows.csv.out"
)

store = MultiDataModel("store", f"s3://{session.default_bucket()}/store/", model)
predictor = store.deploy(1, "ml.m5.large")
store.add_model(model.repacked_model_data, "added.tar.gz")
result["store"] = {
    name: predictor.predict(rows, target_model=name).tolist() for name in store.list_models()
}
predictor.delete_endpoint()
Path("result.json").write_text(json.dumps(result))
