"""What the toolkit does not do, or does otherwise."""

import base64
import io
import json
import pickle
import subprocess

import numpy as np
import pytest
from PIL import Image

from sagedock_contract.tables import BY_LINE, LAYOUT_HEADER
from support.tiny_transformers import TASKS
from support.waiting import wait_until

pytestmark = pytest.mark.slow
JSON, LINES = "application/json", "application/jsonlines"
GREEDY = {"do_sample": False, "max_new_tokens": 12, "return_full_text": False}
ECHO = """
    def model_fn(model_dir): return None
    def predict_fn(data, model): return eval(data["inputs"])
"""


def test_a_trainers_output_is_served_and_not_its_checkpoints(deploy, stage, files_of):
    checkpoint = {f"checkpoint-5/{name}": body for name, body in files_of("tagger").items()}
    model = deploy(files_of("classifier") | checkpoint | {"training_args.bin": b"\x80"})
    (answer,) = model.invoke({"inputs": "good film"}).json()
    assert answer.keys() == {"label", "score"}
    assert "save_model" in stage(checkpoint).load().error(500)


@pytest.mark.rarely_changed
@pytest.mark.parametrize("name", ["classifier", "generator"])
def test_a_peft_adapter_is_served_on_its_base(row, models, deploy, files_of, name):
    if row == "4.26":
        pytest.skip("Its peft, 0.2, fails to load an adapter for GPT-2.")
    sent = {"inputs": "good film", "parameters": GREEDY if name == "generator" else {}}
    script = f"""
        import peft, torch, transformers
        def model_fn(folder):
            pipeline = transformers.pipeline("{TASKS[name]}", "{models / name}")
            kind = "CAUSAL_LM" if pipeline.task == "text-generation" else "SEQ_CLS"
            lora = peft.LoraConfig(task_type=kind, lora_alpha=8, lora_dropout=0.0)
            pipeline.model = peft.get_peft_model(pipeline.model, lora)
            torch.manual_seed(0)
            for weight in pipeline.model.parameters():
                if weight.requires_grad:
                    torch.nn.init.normal_(weight, std=0.3)
            pipeline.model.eval().save_pretrained("adapter")
            return pipeline
    """
    trained = deploy(script)
    adapter = {path.name: path.read_bytes() for path in (trained.folder / "adapter").iterdir()}
    served = deploy(adapter).invoke(sent).json()
    assert served == trained.invoke(sent).json()
    assert served != deploy(files_of(name)).invoke(sent).json()


def test_a_load_that_cannot_work_names_the_fix(row, stage, files_of):
    classifier = files_of("classifier")
    config = json.loads(classifier["config.json"])
    custom = config | {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    faulty = [
        ("HF_TASK", files_of("embedder")),
        ("HF_MODEL_ID", {"notes.txt": ""}),
        ("JSON", classifier | {"config.json": "["}),
        ("tokenizer", {n: b for n, b in classifier.items() if not n.startswith(("tok", "voc"))}),
        ("transform_fn", files_of("classifier", "transform_fn = predict_fn = print")),
        ("HF_TRUST_REMOTE_CODE", classifier | {"config.json": json.dumps(custom), "own.py": "1/0"}),
    ]
    for word, files in faulty:
        assert word in stage(files).load().error(500)


def test_later_models_get_transformers_from_a_fork(deploy, files_of):
    deploy(files_of("classifier"))
    probe = f"{ECHO}\n    import sys\n    had = 'transformers.pipelines' in sys.modules"
    wait_until(lambda: deploy(probe).invoke({"inputs": "had"}).json(), "a fork", seconds=120)


def test_weights_are_shared(row, endpoint, deploy, files_of):
    if row in ("4.26", "4.37"):
        pytest.skip("Its torch is too old.")
    model = deploy(files_of("classifier"))
    assert f"{model.name!r} shares" in endpoint.log()


def test_json_lines_get_a_line_each(deploy, files_of):
    model = deploy(files_of("classifier"))
    records = [{"inputs": "good"}, {"inputs": "bad\nfilm", "parameters": {"top_k": 2}}]
    expected = b"".join(model.invoke(record).body + b"\n" for record in records)
    body = "\n".join(map(json.dumps, records))
    assert model.invoke(body, LINES).body == expected
    for layout in (BY_LINE, "header=absent"):
        assert model.invoke(body, headers={LAYOUT_HEADER: layout}).body == expected
    assert "line 3" in model.invoke(body + "\n{", LINES).error(400)
    assert "JSON" in model.invoke(body).error(400)


def test_hooks_get_json_lines_a_record_at_a_time(deploy):
    body = '{"inputs": "1"}\n{"inputs": "[2]"}\n'
    assert deploy(ECHO).invoke(body, LINES).body == b"1\n[2]\n"
    model = deploy(f"{ECHO}\n    def output_fn(prediction, accept): return str(prediction)")
    assert "SingleRecord" in model.invoke(body, LINES).error(400)
    assert model.invoke(body.split("\n")[0], LINES).body == b"1"


def test_exhaustion_is_not_blamed_on_the_caller(deploy):
    model = deploy(ECHO)
    assert "Memory" in model.invoke({"inputs": "bytearray(2**60)"}).error(507)
    assert "ZeroDivision" in model.invoke({"inputs": "1 / 0"}).error(400)


def test_no_request_runs_code(deploy, files_of):
    model = deploy(files_of("generator"))
    objects = io.BytesIO()
    np.save(objects, np.array({"inputs": "a"}))
    assert "pickle" in model.invoke(objects.getvalue(), "application/x-npy").error(400)
    assert "NPY" in model.invoke(pickle.dumps({}), "application/x-npy").error(400)
    code = {"custom_generate": str(model.folder), "trust_remote_code": True}
    for parameters in (code, {"generate_kwargs": code}):
        assert "code" in model.invoke({"inputs": "a", "parameters": parameters}).error(400)


def test_no_request_fetches_a_url_or_opens_a_file(row, endpoint, deploy, files_of, tmp_path):
    Image.new("RGB", (8, 8)).save(path := tmp_path / "private.png")
    viewer, url = deploy(files_of("viewer")), f"http://127.0.0.1:{endpoint.http_port}/ping"
    for model in (viewer, deploy(files_of("listener"))):
        for inputs in (url, str(path), [str(path)], {"image": url}):
            assert "ALLOW_REQUEST_URLS" in model.invoke({"inputs": inputs}).error(400)
    assert deploy(files_of("classifier")).invoke({"inputs": url}).json()
    expected = viewer.invoke(path.read_bytes(), "image/png").json()
    if row != "4.26":
        encoded = base64.b64encode(path.read_bytes()).decode()
        assert viewer.invoke({"inputs": encoded}).json() == expected
    allowing = "import os; os.environ['SAGEDOCK_ALLOW_REQUEST_URLS'] = 'true'"
    assert deploy(files_of("viewer", allowing)).invoke({"inputs": str(path)}).json() == expected


def test_a_cell_is_never_cut_at_a_comma(deploy, files_of):
    reply = deploy(files_of("classifier")).invoke("inputs\ngood, but bad", "text/csv")
    assert "Quote" in reply.error(400)


def test_texts_get_the_same_answers_in_any_form(deploy, files_of):
    model, texts = deploy(files_of("classifier")), ["a question", "bad film"]
    expected = model.invoke({"inputs": texts}).json()
    later = {LAYOUT_HEADER: "header=absent; names=inputs"}
    assert model.invoke("\n".join(texts), "text/csv", headers=later).json() == expected
    np.save(saved := io.BytesIO(), texts)
    assert model.invoke(saved.getvalue(), "application/x-npy").json() == expected
    for text in ("\n".join(texts), "Inputs\ngood", "id;inputs\n1;good"):
        assert "needs a header" in model.invoke(text, "text/csv").error(400)


def test_parameters_do_not_outlast_their_request(deploy, files_of):
    script = """
        from transformers import TextGenerationPipeline, pipeline

        class Forgetful(TextGenerationPipeline):
            def _sanitize_parameters(self, language=None, **others):
                if language:
                    self.model.generation_config.language = self.tokenizer.language = language
                    self._forward_params["language"] = language
                return {}, {}, {}

            def run_single(self, *arguments):
                holders = (self.model.generation_config, self.tokenizer)
                kept = [vars(each).get("language") for each in holders]
                return [*kept, self._forward_params.get("language")]

        def model_fn(folder): return pipeline("text-generation", folder, pipeline_class=Forgetful)
    """
    model = deploy(files_of("generator", script))
    assert model.invoke({"inputs": "a", "parameters": {"language": "fr"}}).json() == ["fr"] * 3
    assert model.invoke({"inputs": "a"}).json() == [None] * 3


def test_a_stream_spells_out_the_whole_answer(row, deploy, files_of):
    model = deploy(files_of("generator"))
    sent = {"inputs": "Once", "parameters": GREEDY}
    reply = model.invoke(sent | {"stream": True}, accept=JSON)
    if row == "4.26":
        assert "--framework-version" in reply.error(400)
        return
    assert reply.headers["Content-Type"] == "text/event-stream"
    events = [json.loads(each.removeprefix(b"data:")) for each in reply.body.split(b"\n\n")[:-1]]
    (whole,) = model.invoke(sent).json()
    assert [each["generated_text"] for each in events] == [None] * 11 + [whole["generated_text"]]
    assert "".join(each["token"]["text"] for each in events) == whole["generated_text"]
    assert "one text" in model.invoke({"inputs": ["a", "b"], "stream": True}).error(400)
    unknown = {"inputs": "a", "parameters": {"no_such": 1}, "stream": True}
    assert "no_such" in model.invoke(unknown).error(400)


def test_a_caller_that_leaves_stops_the_generation(row, endpoint, deploy, files_of):
    if row == "4.26":
        pytest.skip("It cannot stream.")
    script = """
        import time, transformers

        def step(*_):
            with open("steps", "a") as steps:
                steps.write(".")
            time.sleep(0.05)

        def model_fn(folder):
            pipeline = transformers.pipeline("text-generation", folder)
            pipeline.model.register_forward_hook(step)
            return pipeline
    """
    model = deploy(files_of("generator", script))
    parameters = GREEDY | {"min_new_tokens": 900, "max_new_tokens": 900}
    body = json.dumps({"inputs": "a", "parameters": parameters, "stream": True})
    connection = endpoint.connect()
    connection.request("POST", f"/models/{model.name}/invoke", body)
    with connection.getresponse() as reply:
        assert reply.readline().startswith(b"data:")
    connection.close()
    model.invoke({"inputs": "a", "parameters": GREEDY | {"max_new_tokens": 1}}).json()
    assert len((model.folder / "steps").read_text()) < 450


@pytest.mark.rarely_changed
def test_inspection_loads_a_model_that_has_no_script(runtime, models, tmp_path):
    (tmp_path / "model").symlink_to(models / "classifier")
    findings = tmp_path / "findings"
    command = [runtime.bin / "python", "-m", "sagedock_serving.inspection", findings, "artifact"]
    environment = runtime.environment | {"SAGEMAKER_BASE_DIR": str(tmp_path)}
    subprocess.run(command, env=environment, check=True)
    assert "The model loads" in findings.read_text()
