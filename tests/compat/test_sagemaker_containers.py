import json
import subprocess

from support.files import write_tree
from support.jobs import LocalJob

SCRIPT = """
import json, os, sagemaker_containers
env = sagemaker_containers.training_env()
assert dict(env) == json.loads(os.environ["SM_TRAINING_ENV"])
assert env.to_env_vars()["SM_HPS"] == os.environ["SM_HPS"]
names = '''
    model_dir input_dir input_config_dir output_dir output_data_dir output_intermediate_dir
    channel_input_dirs hyperparameters additional_framework_parameters resource_config
    input_data_config hosts current_host master_hostname is_master network_interface_name num_cpus
    num_gpus module_name module_dir user_entry_point framework_module job_name log_level
'''
print(json.dumps({n: getattr(env, n) for n in names.split()} | {"args": env.to_cmd_args()}))
"""


def test_training_env_describes_a_tree_that_was_mounted_by_hand(runtime, tmp_path):
    with LocalJob(runtime, tmp_path, {"train.py": SCRIPT}, config=False) as job:
        files = {"data/train/a": "", "config/hyperparameters.json": '\ufeff{"epochs": 2}'}
        write_tree(job.leader.tree / "input", files)
        assert job.run() == [0]
        env = json.loads(job.leader.stdout())
    assert env["channel_input_dirs"] == {"train": str(job.leader.tree / "input/data/train")}
    assert env["model_dir"] == str(job.leader.tree / "model")
    assert (env["hosts"], env["current_host"], env["is_master"]) == (["algo-1"], "algo-1", True)
    assert (env["hyperparameters"], env["args"]) == ({"epochs": 2}, ["--epochs", "2"])


def test_importing_it_makes_no_folders(runtime, tmp_path):
    """An endpoint imports the training script too."""
    environment = runtime.environment | {"SAGEMAKER_BASE_DIR": str(tmp_path / "ml")}
    command = [runtime.bin / "python", "-c", "import sagemaker_containers"]
    subprocess.run(command, env=environment, check=True)
    assert not (tmp_path / "ml").exists()


def test_the_modules_that_handlers_import_together_all_work(runtime, tmp_path):
    program = """
from sagemaker_containers.beta.framework import env, modules
print(env.model_dir, env.channel_path("train"), *map(modules.exists, ("json", "no.such")))
"""
    environment = runtime.environment | {"SAGEMAKER_BASE_DIR": str(tmp_path)}
    output = subprocess.check_output([runtime.bin / "python", "-c", program], env=environment)
    paths = [f"{tmp_path}/model", f"{tmp_path}/input/data/train"]
    assert output.decode().split() == [*paths, "True", "False"]
