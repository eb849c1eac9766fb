"""SDK v2 in local mode: fit on one host and on two, then deploy, predict and transform."""

import json
import pkgutil
import sys
from pathlib import Path

import numpy as np
from sagemaker.local import LocalSession, entities
from sagemaker.tensorflow import TensorFlow

entities.HEALTH_CHECK_TIMEOUT_LIMIT = 600  # Its two minutes are too few on a busy machine.

settings = json.loads(sys.argv[1])
here = Path.cwd()
session = LocalSession()
session.config = {"local": {"local_code": True, "serving_port": settings["port"]}}

Estimator = pkgutil.resolve_name(settings["estimator"])


def fit(hosts, **more):
    estimator = Estimator(
        entry_point="train.py",
        source_dir=f"scripts/{settings['framework']}",
        image_uri=settings["training_image"],
        hyperparameters={"scale": 0.5},
        instance_type="local",
        instance_count=hosts,
        role="role/unused",
        sagemaker_session=session,
        output_path=f"file://{here}/job-{hosts}",
        code_location="s3://unused/code",
        disable_profiler=True,
        debugger_hook_config=False,
        **settings["arguments"],
        **more,
    )
    estimator.fit({"train": f"file://{here}/train"})
    return estimator


estimators = [fit(1), fit(2, **settings["across-hosts"])]
result = {"artifacts": [estimator.model_data.removeprefix("file://") for estimator in estimators]}

# TensorFlow's estimator keeps this from its model, which would then ask AWS for a bucket.
for_model = {"code_location": "s3://unused/code"} if Estimator is TensorFlow else {}

predictor = estimators[1].deploy(1, "local", image_uri=settings["inference_image"], **for_model)
try:
    answer = predictor.predict(np.array([[1], [2]], dtype="float32"))
    result["answer"] = answer if isinstance(answer, dict) else answer.tolist()
finally:
    predictor.delete_endpoint()

# An estimator's transformer takes no image, and so serves from the training image.
maker = estimators[0].create_model(**for_model) if for_model else estimators[0]
transformer = maker.transformer(
    1, "local", strategy="MultiRecord", accept="application/json", output_path=f"file://{here}/out"
)
transformer.transform(
    f"file://{here}/batch", content_type="text/csv", split_type="Line", logs=False
)

Path("result.json").write_text(json.dumps(result))
