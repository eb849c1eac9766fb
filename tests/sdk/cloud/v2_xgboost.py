"""SDK v2 as for AWS: XGBoost's script mode on three hosts under a rule, then a pipeline's model."""

import json
from pathlib import Path

import sagemaker
from sagemaker.debugger import CollectionConfig, Rule, rule_configs
from sagemaker.inputs import TrainingInput
from sagemaker.workflow.model_step import ModelStep
from sagemaker.workflow.parameters import ParameterString
from sagemaker.workflow.pipeline import Pipeline
from sagemaker.workflow.pipeline_context import PipelineSession
from sagemaker.xgboost import XGBoost

session, role = sagemaker.Session(), sagemaker.get_execution_role()
rule = Rule.sagemaker(
    rule_configs.loss_not_decreasing(),
    rule_parameters={"collection_names": "metrics", "num_steps": "2"},
    collections_to_save=[CollectionConfig("metrics", {"save_interval": "1"})],
)
script = {"entry_point": "train.py", "source_dir": "scripts/xgboost"}
machines = {"instance_type": "ml.m5.large", "instance_count": 3}
estimator = XGBoost(framework_version="1.7-1", role=role, rules=[rule], **script, **machines)
estimator.fit({"train": TrainingInput(session.upload_data("line"), "ShardedByS3Key")})
[status] = estimator.latest_training_job.rule_job_summary()

# A source_dir makes the SDK add a step that repacks the artifact, in the scikit-learn image.
artifact = ParameterString("Artifact", estimator.model_data)
model = sagemaker.Model(
    estimator.image_uri, artifact, role, sagemaker_session=PipelineSession(), **script
)
registering = model.register(
    ["text/csv"], ["text/csv"], ["ml.m5.large"], model_package_group_name="line"
)
pipeline = Pipeline("register", parameters=[artifact], steps=[ModelStep("Line", registering)])
for _ in range(2):
    pipeline.upsert(role)
execution = pipeline.start()
execution.wait(delay=1, max_attempts=600)
steps = execution.list_steps()
package = sagemaker.ModelPackage(
    role, model_package_arn=steps[0]["Metadata"]["RegisterModel"]["Arn"]
)
package.deploy(1, "ml.m5.large")  # which approves it
predictor = sagemaker.xgboost.XGBoostPredictor(package.endpoint_name, session)
answer = predictor.predict("0:1\n0:6")
predictor.delete_endpoint()
result = {"rule": status["RuleEvaluationStatus"], "steps": len(steps), "answer": answer}
Path("result.json").write_text(json.dumps(result))
