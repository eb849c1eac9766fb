"""SDK v3: one ModelTrainer job in local containers."""

import json
import sys
from pathlib import Path

from sagemaker.train.configs import Compute, InputData, SourceCode
from sagemaker.train.distributed import MPI, Torchrun
from sagemaker.train.model_trainer import Mode, ModelTrainer

settings = json.loads(sys.argv[1])
root = Path("job").absolute()
root.mkdir()

trainer = ModelTrainer(
    training_image=settings["training_image"],
    training_mode=Mode.LOCAL_CONTAINER,
    local_container_root=str(root),
    source_code=SourceCode(source_dir=f"scripts/{settings['script']}", entry_script="train.py"),
    distributed={
        "plain": None,
        "torchrun": Torchrun(process_count_per_node=1),
        "mpi": MPI(process_count_per_node=2),
    }[settings["driver"]],
    compute=Compute(instance_type="local_cpu", instance_count=settings["hosts"]),
    hyperparameters={"scale": 0.5},
)
trainer.train([InputData(channel_name="train", data_source="train")])

Path("result.json").write_text(json.dumps(str(root / "compressed_artifacts/model.tar.gz")))
