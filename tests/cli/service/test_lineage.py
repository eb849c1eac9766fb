"""What jobs and packages used and made, through boto3."""

from support.service import BUCKET, SKLEARN, channel, refusal, saying, unique


def lineage(up, arn):
    """For each neighbour: its association with `arn`, its type and its address."""
    found = set()
    for ours, theirs in (("Destination", "Source"), ("Source", "Destination")):
        for each in up.sagemaker.list_associations(**{f"{ours}Arn": arn})["AssociationSummaries"]:
            source = up.sagemaker.describe_artifact(ArtifactArn=each[f"{theirs}Arn"])["Source"]
            found.add((each["AssociationType"], each[f"{theirs}Type"], source["SourceUri"]))
    return found


def test_jobs_and_packages_are_linked_to_what_they_used_and_made(up):
    client, rows = up.sagemaker, up.put(unique("rows"), "1")

    def of_job(kind, name, status="Completed"):
        arn = up.settled(kind, name, status)[f"{kind}Arn"]
        [component] = client.list_trial_components(SourceArn=arn)["TrialComponentSummaries"]
        return lineage(up, component["TrialComponentArn"])

    inputs = {"InputDataConfig": [channel("train", rows), channel("again", rows)]}
    saving = f"os.mkdir('code'); open('code/inference.py', 'w').write({saying('!')!r})"
    hook = {"DebugHookConfig": {"S3OutputPath": f"s3://{BUCKET}/"}}
    job = up.train(f"import os; os.chdir('/opt/ml/model'); {saving}", **inputs, **hook)
    limit = {"StoppingCondition": {"MaxRuntimeInSeconds": 1}}
    stopped = up.train("import time; time.sleep(60)", **limit)
    failing = up.train("1 / 0", **inputs)
    model = up.describe("TrainingJob", job)["ModelArtifacts"]["S3ModelArtifacts"]
    image, data = ("ContributedTo", "Image", SKLEARN), ("ContributedTo", "DataSet", rows)
    assert of_job("TrainingJob", job) == {image, data, ("Produced", "Model", model)}
    assert of_job("TrainingJob", failing, "Failed") == {image, data}
    assert {each[1] for each in of_job("TrainingJob", stopped, "Stopped")} == {"Image", "Model"}

    container, used = {"Image": SKLEARN, "ModelDataUrl": model}, ("ContributedTo", "Model", model)
    name, scores = unique("job"), f"s3://{BUCKET}/{unique('scores')}"
    client.create_transform_job(
        TransformJobName=name,
        ModelName=up.model(container),
        TransformInput={"DataSource": channel("", rows)["DataSource"], "ContentType": "text/csv"},
        TransformOutput={"S3OutputPath": scores},
        TransformResources={"InstanceType": "ml.m5.large", "InstanceCount": 1},
    )
    request = up.processing_request("", inputs={"model": {"S3Uri": model}})
    client.create_processing_job(ProcessingJobName=name, **request)
    assert of_job("TransformJob", name) == {image, data, used, ("Produced", "DataSet", scores)}
    assert {image, used} < of_job("ProcessingJob", name)

    package = client.create_model_package(
        ModelPackageName=name, InferenceSpecification={"Containers": [container]}
    )["ModelPackageArn"]
    [artifact] = client.list_artifacts(SourceUri=package)["ArtifactSummaries"]
    assert lineage(up, artifact["ArtifactArn"]) == {image, used}
    assert not client.list_artifacts(SourceUri=package, ArtifactType="Image")["ArtifactSummaries"]


def test_a_package_is_linked_to_the_users_artifact_and_not_to_its_namesakes_model(idle):
    client, name, models = (
        idle.sagemaker,
        unique("package"),
        [idle.put(unique("m"), "") for _ in "ab"],
    )
    source = {"SourceUri": models[1], "SourceTypes": [{"SourceIdType": "S3ETag", "Value": "1"}]}
    client.create_artifact(Source=source, ArtifactType="Weights")
    for model in models:
        containers = [{"Image": SKLEARN, "ModelDataUrl": model}]
        package = client.create_model_package(
            ModelPackageName=name, InferenceSpecification={"Containers": containers}
        )["ModelPackageArn"]
        client.delete_model_package(ModelPackageName=name)
    [artifact] = client.list_artifacts(SourceUri=package)["ArtifactSummaries"]
    used = {each[1:] for each in lineage(idle, artifact["ArtifactArn"])}
    assert used == {("Image", SKLEARN), ("Weights", models[1])}
    same = {"SourceUri": models[0], "SourceTypes": []}
    assert "already exists" in refusal(client.create_artifact, Source=same, ArtifactType="Model")
