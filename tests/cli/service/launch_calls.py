"""A pipeline with a Lambda step and a callback step, as the SDK's users write one."""

import json
import time
from pathlib import Path

import boto3
import sagemaker
from sagemaker.lambda_helper import Lambda
from sagemaker.workflow.callback_step import CallbackOutput, CallbackStep
from sagemaker.workflow.lambda_step import LambdaOutput, LambdaOutputTypeEnum, LambdaStep
from sagemaker.workflow.parameters import ParameterInteger
from sagemaker.workflow.pipeline import Pipeline

Path("double.py").write_text("def handler(event, context): return {'n': 2 * event.get('n', 0)}")
role, sqs = sagemaker.get_execution_role(), boto3.client("sqs")
queue = sqs.create_queue(QueueName="approvals")["QueueUrl"]
function = Lambda(
    function_name="double", execution_role_arn=role, script="double.py", handler="double.handler"
)
number = ParameterInteger("N", 21)
output = LambdaOutput("n", LambdaOutputTypeEnum.Integer)
double = LambdaStep("Double", function, inputs={"n": number}, outputs=[output])
ask = CallbackStep("Ask", queue, {"n": double.properties.Outputs["n"]}, [CallbackOutput("who")])
pipeline = Pipeline("Calls", [number], steps=[double, ask])
pipeline.upsert(role)
pipeline.upsert(role)
execution = pipeline.start()
while not (messages := sqs.receive_message(QueueUrl=queue).get("Messages")):
    assert execution.describe()["PipelineExecutionStatus"] == "Executing", execution.list_steps()
    time.sleep(0.2)
message = json.loads(messages[0]["Body"])
boto3.client("sagemaker").send_pipeline_execution_step_success(
    CallbackToken=message["token"], OutputParameters=[{"Name": "who", "Value": "me"}]
)
execution.wait(delay=1)
seen = {
    "asked": message["arguments"],
    "invoked": json.load(function.invoke()["Payload"]),
    "version": pipeline.latest_pipeline_version_id,
    "experiment": execution.describe()["PipelineExperimentConfig"]["ExperimentName"],
}
function.delete()
Path("seen.json").write_text(json.dumps(seen))
