"""SDK v2 as for AWS: a model from the Hub, named by two variables, deployed and in a transform."""

import json
import sys
from pathlib import Path

import sagemaker
from sagemaker.huggingface import HuggingFaceModel

session = sagemaker.Session()
model = HuggingFaceModel(
    env={
        "HF_MODEL_ID": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "HF_TASK": "text-classification",
    },
    role=sagemaker.get_execution_role(),
    **json.loads(sys.argv[1]),
)
predictor = model.deploy(1, "ml.m5.xlarge")
result = {"deployed": predictor.predict({"inputs": "A wonderful film."})}
predictor.delete_endpoint()

transformer = model.transformer(1, "ml.p3.2xlarge", strategy="SingleRecord")
transformer.transform(
    session.upload_data("reviews"), content_type="application/json", split_type="Line"
)
output = f"{transformer.output_path}/reviews.jsonl.out"
result["transformed"] = sagemaker.s3.S3Downloader.read_file(output)
Path("result.json").write_text(json.dumps(result))
