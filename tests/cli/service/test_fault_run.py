"""Each fault at each stage of all the service's kinds of work at once. FAULT_SEED varies the rest.

Every job copies the rows of its input, one file each. An actor is a job with all its repeats.
"""

import re
import tarfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
from botocore import xform_name

from support.faults import GATE, Gates, HeldFile, chance_for, leases, small_disk
from support.files import write_tree
from support.hosting import plain_server
from support.selection import sample
from support.service import BUCKET, FINAL, Up, archive, channel
from support.waiting import wait_until

pytestmark = pytest.mark.slow

STAGES = ("queued", "fetching", "running", "saving", "between")
FAULTS = ("SIGTERM", "SIGKILL", "full-disk")
CASES = [f"{stage} {fault}" for stage in STAGES for fault in FAULTS]
CASES += ["ending SIGKILL"]  # the scripts end while the service is down
SAMPLE = [
    "running SIGTERM",
    "running full-disk",
    "saving SIGKILL",
    "between SIGKILL",
    "ending SIGKILL",
]

ALONE = {"packed": "Training", "unpacked": "Training", "job": "Processing", "batch": "Transform"}
STEPS = {"Train": "Training", "Write": "Processing", "Predict": "Transform"}
ACTORS = {**ALONE, **STEPS, "trial": "Training"}
SCRIPTED = [actor for actor, kind in ACTORS.items() if kind != "Transform"]
TRAINING_IMAGE = "sagedock/pytorch-training:cpu"
OUT = f"s3://{BUCKET}/out"

# Parts have random names, so a repeat does not replace them. Each that is whole gets a receipt.
# The `sleep` is left behind on purpose.
SCRIPT = f"""#!/bin/sh
{GATE}
cd "$SAGEMAKER_BASE_DIR"
echo score=1
sleep 600 >/dev/null 2>&1 &
for rows in $(find "$IN" -type f | sort); do
    part=$(mktemp "$OUT/part-XXXXXXXX") && cp "$rows" "$part" || exit 1
    echo "$PWD/$part" >>"$GATES/receipts"
    gate "$ACTOR.running"
done
gate "$ACTOR.written"
"""
MODEL = """
def answer(request, body):
    gate = pathlib.Path(os.environ["GATES"], os.environ["ACTOR"])
    if stage := {b"1": ".running", b"3": ".written"}.get(body[-1:]):
        gate.with_suffix(stage).touch()
        while gate.with_suffix(f"{stage}.held").exists():
            time.sleep(0.05)
    request.reply(body)
"""


def rows_of(*actors):
    return sorted(f"{actor} {number}".encode() for actor in actors for number in (1, 2, 3))


class Workload:
    """Asks a service for one of each kind of work, and for a witness that never ends by itself."""

    def __init__(self, up, gates, chance):
        self.up, self.gates, self.chance = up, gates, chance
        for actor in (*ACTORS, "witness"):
            for row in rows_of(actor):
                up.put(f"in/{actor}/{row[-1:].decode()}", row)

    def start_jobs(self):
        for actor, kind in ALONE.items():
            create = getattr(self.up.sagemaker, f"create_{kind.lower()}_job")
            create(**{f"{kind}JobName": actor}, **self._request(kind, actor))

    def start_witness(self):
        self.gates.hold("witness.running")
        request = self._request("Processing", "witness")
        self.up.sagemaker.create_processing_job(ProcessingJobName="witness", **request)

    def start_tuning(self, trials=2):
        definition = self._request("Training", "trial")
        definition["StaticHyperParameters"] = definition.pop("HyperParameters")
        values = {"Name": "x", "Values": [str(number) for number in range(trials)]}
        self.up.sagemaker.create_hyper_parameter_tuning_job(
            HyperParameterTuningJobName="tuning",
            TrainingJobDefinition=definition,
            HyperParameterTuningJobConfig={
                "Strategy": "Grid",
                "HyperParameterTuningJobObjective": {"Type": "Maximize", "MetricName": "score"},
                "ResourceLimits": {"MaxParallelTrainingJobs": 1},
                "ParameterRanges": {"CategoricalParameterRanges": [values]},
            },
        )

    def start_pipeline(self):
        steps = [
            {"Name": actor, "Type": kind, "Arguments": self._request(kind, actor)}
            for actor, kind in STEPS.items()
        ]
        model = {"Get": "Steps.Train.ModelArtifacts.S3ModelArtifacts"}
        inputs = {"in/Train": model, "in/Write": f"{OUT}/Write/", "in/Predict": f"{OUT}/Predict/"}
        last = {"Name": "Last", "Type": "Processing", "DependsOn": list(STEPS)}
        return self.up.start_pipeline(*steps, last | {"Arguments": self._process("Last", inputs)})

    def _request(self, kind, actor):
        source = f"s3://{BUCKET}/in/{actor}/"
        if kind == "Processing":
            return self._process(actor, {"in": source})
        return (self._train if kind == "Training" else self._transform)(actor, source)

    def _environment(self, actor, **more):
        return {"GATES": str(self.gates.folder), "ACTOR": actor, **more}

    def _train(self, actor, source):
        is_packed = actor == "packed" or (actor == "trial" and self.chance.random() < 0.5)
        return self.up.training_request(
            SCRIPT,
            image=TRAINING_IMAGE,
            algorithm={"MetricDefinitions": [{"Name": "score", "Regex": r"score=(\d)"}]},
            InputDataConfig=[channel("rows", source)],
            OutputDataConfig={
                "S3OutputPath": f"{OUT}/{actor}/",
                "CompressionType": "GZIP" if is_packed else "NONE",
            },
            Environment=self._environment(actor, IN="input/data/rows", OUT="model"),
        )

    def _process(self, actor, inputs):
        # Synchronizing opens a part while it runs, which then could not be held for the upload.
        is_continuous = self.chance.random() < 0.5 and not self.gates.holds(f"{actor}.written")
        mode = "Continuous" if is_continuous else "EndOfJob"
        script = self.gates.folder / "script.sh"
        return self.up.processing_request(
            "",
            inputs={name: {"S3Uri": address} for name, address in inputs.items()},
            outputs={"out": {"S3Uri": f"{OUT}/{actor}/", "S3UploadMode": mode}},
            AppSpecification={
                "ImageUri": TRAINING_IMAGE,
                "ContainerArguments": ["sh", str(script)],
            },
            Environment=self._environment(actor, IN="processing/in", OUT="processing/out"),
        )

    def _transform(self, actor, source):
        container = {
            "Image": "sagedock/pytorch-inference:cpu",
            "ModelDataUrl": self.up.put("model.tar.gz", archive({"answer.py": MODEL})),
            "Environment": self._environment(actor) | plain_server(self.gates.folder / actor),
        }
        data = channel("", source)["DataSource"]
        return {
            "ModelName": self.up.model(container),
            "TransformInput": {"DataSource": data, "ContentType": "text/plain"},
            "TransformOutput": {"S3OutputPath": f"{OUT}/{actor}/"},
            "TransformResources": {"InstanceType": "ml.m5.large", "InstanceCount": 1},
            "MaxConcurrentTransforms": 1,
        }


def reach(stage, work, held):
    """Start the work, and return the pipeline's execution once all of it waits at the stage."""
    up, gates = work.up, work.gates
    gate = "written" if stage in ("saving", "ending") else "running"
    closed = [] if stage in ("queued", "fetching") else [f"{actor}.{gate}" for actor in ACTORS]
    gates.hold(*closed)
    files = []
    if stage == "fetching":
        second_rows = [rows_of(actor)[1] for actor in ACTORS]
        blobs = [
            each for each in (up.home / "objects").iterdir() if each.read_bytes() in second_rows
        ]
        files = [held.enter_context(HeldFile(each)) for each in blobs]
    if stage != "between":
        work.start_witness()
    work.start_jobs()
    work.start_tuning()
    execution = work.start_pipeline()
    wait_until(lambda: len(jobs_of(up)) >= len(ACTORS) + (stage != "between"), "every first job")
    if stage == "between":  # it takes the one slot before the second trial and the last step
        work.start_witness()
        gates.release(*closed)
        wait_until(lambda: len(jobs_of(up)) == len(ACTORS) + 3, "the next trial and step")
    else:
        wait_until(lambda: all(map(gates.reached, closed)), stage)
    wait_until(lambda: gates.reached("witness.running"), "the witness")
    if stage == "saving":  # some parts are in S3, or in the archive, and some are not
        trees = [parts for name, parts in receipts(gates).items() if name != "witness"]
        files = [held.enter_context(HeldFile(sorted(parts)[1])) for parts in trees]
        gates.release(*(f"{actor}.written" for actor in SCRIPTED))
        wait_until(lambda: up.keys("out/batch/") and up.keys("out/Predict/"), "a first answer")
    wait_until(lambda: all(each.is_wanted() for each in files), stage)
    return execution


def receipts(gates):
    """The parts that each job's script finished writing, by the job's name."""
    found = {}
    for part in map(Path, (gates.folder / "receipts").read_text().splitlines()):
        name = part.parts[part.parts.index("running") - 1].removesuffix(".processing")
        found.setdefault(name, []).append(part)
    return found


def jobs_of(up):
    """The kind, name and status of every job."""
    return [
        (kind, each[f"{kind}Name"], each[f"{kind}Status"])
        for kind in ("TrainingJob", "ProcessingJob", "TransformJob")
        for each in getattr(up.sagemaker, xform_name(f"List{kind}s"))(MaxResults=100)[
            f"{kind}Summaries"
        ]
    ]


def hosts_in(folder, but=None):
    """The processes whose /opt/ml is below the folder, but for those of one name."""
    return {
        each.pid
        for each in psutil.process_iter(["environ", "name"])
        if (each.info["environ"] or {}).get("SAGEMAKER_BASE_DIR", "").startswith(f"{folder}/")
        and each.info["name"] != but
    }


def settle(up, execution):
    up.settled("HyperParameterTuningJob", "tuning")
    up.settled("PipelineExecution", execution)
    wait_until(lambda: all(status in FINAL for *_, status in jobs_of(up)), "the end of every job")


def delivered(up, job):
    """What S3 has where the job's outputs go, by the files' names."""
    if "TransformOutput" in job:
        address = job["TransformOutput"]["S3OutputPath"]
    elif "ProcessingOutputConfig" in job:
        address = job["ProcessingOutputConfig"]["Outputs"][0]["S3Output"]["S3Uri"]
    elif (address := job["ModelArtifacts"]["S3ModelArtifacts"]).endswith(".tar.gz"):
        return up.unpacked(address) if up.keys(address) else {}
    return {Path(key).name: up.get(address + key) for key in up.keys(address)}


def kept(up, job):
    """What is in the place that the job's reason names, by the files' names."""
    named = re.search(rf" in ({re.escape(str(up.home))}/\S+)\.", job.get("FailureReason", ""))
    if named and named[1].endswith(".tar.gz"):
        with tarfile.open(named[1]) as tar:
            return {each.name: tar.extractfile(each).read() for each in tar if each.isfile()}
    return (
        {each.name: each.read_bytes() for each in Path(named[1]).rglob("part-*")} if named else {}
    )


def check_jobs(up, gates, execution, cause):
    """Each job is whole, or failed of the fault and either kept what it wrote or was repeated."""
    jobs, written = jobs_of(up), receipts(gates)
    names = [name for _, name, _ in jobs]
    assert len(set(names)) == len(names)
    assert {*ALONE, "witness"} <= set(names)
    latest = {
        made["Arn"].partition("/")[2]
        for step in up.steps(execution).values()
        for made in step.get("Metadata", {}).values()
    }
    latest |= {each[-1]["TrainingJobName"] for each in trials_of(up).values()}
    for kind, name, status in jobs:
        job = up.describe(kind, name)
        found, is_repeated = delivered(up, job), name not in {*ALONE, "witness", *latest}
        parts = {part.name for part in written.get(name, [])}
        actor = job.get("Environment", {}).get("ACTOR") or (
            "batch" if name == "batch" else "Predict"
        )
        rows = rows_of(*STEPS) if actor == "Last" else rows_of(actor)
        if status == "Completed":
            assert sorted(found.values()) == rows, job
            assert kind == "TransformJob" or found.keys() == parts, job
            continue
        assert (status, cause in job.get("FailureReason", "")) == ("Failed", True), job
        if is_repeated:
            assert not (found if kind == "TrainingJob" else parts & found.keys()), job
        else:
            found = kept(up, job) | found
            whole = [found.get(part) for part in (found if kind == "TransformJob" else parts)]
            assert len(set(whole) & set(rows)) == len(whole), (job, found)


def trials_of(up):
    """The attempts at each value, oldest first."""
    found = {}
    for each in up.sagemaker.list_training_jobs_for_hyper_parameter_tuning_job(
        HyperParameterTuningJobName="tuning", SortOrder="Ascending"
    )["TrainingJobSummaries"]:
        found.setdefault(each["TunedHyperParameters"]["x"], []).append(each)
    return found


def check_tuning(up, may_fail):
    scored = [
        value
        for value, attempts in trials_of(up).items()
        for each in attempts
        if each["ObjectiveStatus"] == "Succeeded"
    ]
    tuning = up.settled("HyperParameterTuningJob", "tuning", None if may_fail else "Completed")
    assert sorted(scored) == (sorted(set(scored)) if may_fail else ["0", "1"])
    assert "No space left" in tuning["FailureReason"] if "FailureReason" in tuning else scored


def open_all(gates):
    gates.release(*(each.stem for each in gates.folder.glob("*.held")))


@pytest.fixture
def gates(tmp_path):
    gates = Gates(write_tree(tmp_path / "gates", {"script.sh": SCRIPT, "receipts": ""}))
    yield gates
    for pid in hosts_in(tmp_path):  # of a case that failed
        with suppress(psutil.NoSuchProcess):
            psutil.Process(pid).kill()


@pytest.mark.parametrize("case", sample(CASES, *SAMPLE))
def test_nothing_acknowledged_is_lost_or_doubled(tmp_path, runtime, gates, case):
    stage, fault = case.split()
    chance = chance_for(stage, fault)
    slots = 1 if stage in ("queued", "between") else 10

    with small_disk(tmp_path / "disk", "16m") as disk:

        def service(slots=10):
            return Up(tmp_path, "--runner=process", f"--slots={slots}", home=disk.path / "home")

        with service(slots) as up, ExitStack() as held:
            execution = reach(stage, Workload(up, gates, chance), held)
            finished = {name for _, name, status in jobs_of(up) if status == "Completed"}
            if fault == "SIGKILL":
                up.kill()
            elif fault == "SIGTERM":
                up.process.terminate()
                up.await_log("witness is Failed")
                if stage == "saving" and chance.random() < 0.5:  # as if the grace had run out
                    up.interrupt()
                    time.sleep(chance.uniform(0, 0.3))
                held.close()
                assert up.wait() == 0
                assert not hosts_in(up.home)
            else:
                disk.fill()
                held.close()
                open_all(gates)
                settle(up, execution)
        logs = up.log()

        orphans = hosts_in(up.home)
        if stage == "ending":
            open_all(gates)
            wait_until(lambda: not hosts_in(disk.path / "home/jobs", but="sleep"), "their end")
        may_be_cut_off = stage == "running"
        if fault != "SIGTERM" and chance.random() < 0.5:  # the recovery is cut short too
            may_be_cut_off |= stage in ("queued", "fetching")
            with service() as up:
                time.sleep(chance.uniform(0, 0.3))
                up.kill()
            orphans |= hosts_in(up.home)
        disk.free()

        with service() as up:
            wait_until(lambda: not orphans & hosts_in(up.home), "the end of the orphans")
            open_all(gates)
            settle(up, execution)
            is_full = fault == "full-disk"
            cause = "No space left" if is_full else "service ended"
            check_jobs(up, gates, execution, cause)
            check_tuning(up, may_fail=is_full)
            completed = {name for _, name, status in jobs_of(up) if status == "Completed"}
            assert finished <= completed
            if not (is_full or may_be_cut_off):
                assert {"packed", "unpacked"} <= completed
                # Only a process's parent learns its exit code, and `train` alone leaves word.
                assert "job" in completed or stage == "ending"
            if is_full and up.describe("PipelineExecution", execution).get("FailureReason"):
                up.sagemaker.retry_pipeline_execution(PipelineExecutionArn=execution)
            up.settled("PipelineExecution", execution, "Succeeded")
            seen = sorted(up.get(f"out/Last/{key}") for key in up.keys("out/Last/"))
            assert seen == rows_of(*STEPS)

        assert "Traceback" not in logs + up.log()
        assert not hosts_in(up.home)
        assert not leases()
        assert not [*up.home.glob("scratch/*"), *tmp_path.glob("tmp*/*")]
        assert is_full or not list(up.home.glob("jobs/*/running"))


def test_a_full_disk_ends_a_tuning_job_before_it_has_spent_its_trials(tmp_path, runtime, gates):
    with (
        small_disk(tmp_path / "disk", "16m") as disk,
        Up(tmp_path, "--runner=process", home=disk.path / "home") as up,
    ):
        work = Workload(up, gates, chance_for("tuning", "full-disk"))
        gates.hold("trial.written")
        work.start_tuning(trials=30)
        wait_until(lambda: gates.reached("trial.written"), "the first trial")

        def has_ended():
            disk.fill()  # again, since each job that ends gives some space back
            open_all(gates)
            tuning = up.describe("HyperParameterTuningJob", "tuning")
            return tuning["HyperParameterTuningJobStatus"] in FINAL

        wait_until(has_ended, "its end")
        reason = up.settled("HyperParameterTuningJob", "tuning", "Failed")["FailureReason"]
        assert "No space left" in reason
        assert len(jobs_of(up)) < 30
