"""SDK v2 as for AWS: a Trainer on GPU hosts, each with its own share of the data, and `deploy`."""

import json
import sys
from pathlib import Path

import sagemaker
from sagemaker.huggingface import HuggingFace

session = sagemaker.Session()
estimator = HuggingFace(
    entry_point="train.py",
    source_dir="scripts/huggingface",
    role=sagemaker.get_execution_role(),
    instance_type="ml.p3.16xlarge",
    hyperparameters={"fp16": True},
    **json.loads(sys.argv[1]),
)
words = sagemaker.TrainingInput(session.upload_data("words"), distribution="ShardedByS3Key")
estimator.fit({"train": words})

predictor = estimator.deploy(1, "ml.g4dn.xlarge")
answers = predictor.predict({"inputs": ["pear", "oak", "eel", "owl"]})
predictor.delete_endpoint()
Path("result.json").write_text(json.dumps(answers))
