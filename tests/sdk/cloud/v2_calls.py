"""SDK v2 as for AWS: a function that it creates, a callback, and a function that AWS has."""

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
theirs = Lambda("arn:aws:lambda:us-east-1:111122223333:function:register")
inputs, outputs = {"who": ask.properties.Outputs["who"]}, [LambdaOutput("body")]
register = LambdaStep("Register", theirs, inputs=inputs, outputs=outputs)
pipeline = Pipeline("Calls", [number], steps=[double, ask, register])
pipeline.upsert(role)
pipeline.upsert(role)
execution = pipeline.start()
while not (messages := sqs.receive_message(QueueUrl=queue).get("Messages")):
    assert execution.describe()["PipelineExecutionStatus"] == "Executing", execution.list_steps()
    time.sleep(0.2)
message = json.loads(messages[0]["Body"])
client = boto3.client("sagemaker")
client.send_pipeline_execution_step_success(
    CallbackToken=message["token"], OutputParameters=[{"Name": "who", "Value": "ada"}]
)
execution.wait(delay=1)
groups = client.list_model_package_groups()["ModelPackageGroupSummaryList"]
[body] = execution.list_steps()[0]["Metadata"]["Lambda"]["OutputParameters"]
result = {
    "asked": message["arguments"],
    "groups": [each["ModelPackageGroupName"] for each in groups],
    "registered by": body["Value"],
    "invoked": json.load(function.invoke()["Payload"]),
    "version": pipeline.latest_pipeline_version_id,
    "experiment": execution.describe()["PipelineExperimentConfig"]["ExperimentName"],
}
function.delete()
Path("result.json").write_text(json.dumps(result))
