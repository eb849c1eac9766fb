"""Wherever an idiom fails, the advice names a row on which it really works, or rightly none."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from sagedock.images.catalogue import rows
from sagedock.images.prefix import ensure_prefix
from sagedock_contract.runtime.version_errors import fix_for

PROGRAM = Path(__file__).with_name("programs") / "old_idioms.py"
SETTING = "TF_USE_LEGACY_KERAS"
EVERYWHERE = """
import io, numpy as np, pandas as pd, PIL.Image, distutils.util
import imp
from collections import Mapping
np.float
np.int
np.Inf
np.product
pd.DataFrame().append
pd.read_csv(io.StringIO("a"), error_bad_lines=False)
pd.Series([1.0]).fillna(method="ffill")
PIL.Image.ANTIALIAS
from sklearn.externals import joblib
from sklearn.datasets import load_boston
from sklearn.metrics import plot_confusion_matrix
from sklearn.feature_extraction.text import CountVectorizer; CountVectorizer().get_feature_names
from sklearn.preprocessing import OneHotEncoder; OneHotEncoder(sparse=False)
from sklearn.metrics import mean_squared_error; mean_squared_error([1], [1], squared=False)
"""
OWN = {
    "tabular": "",
    "pytorch": """
import torch; from torch import nn; sgd = torch.optim.SGD(nn.Linear(1, 1).parameters(), 1)
import torch._six
torch.optim.lr_scheduler.ReduceLROnPlateau(sgd, verbose=True)
import torchvision.models.utils
from torchvision.models.resnet import model_urls
import torchvision.transforms.functional_tensor
torch.compile
torch.jit.load("attention.pt")
""",
    "huggingface": """
import datasets, torch, transformers; from transformers import Trainer, TrainingArguments
import torch._six
torch.compile
TrainingArguments("out", evaluation_strategy="no")
TrainingArguments("out", eval_strategy="no")
TrainingArguments("out", use_cpu=True)
TrainingArguments("out", no_cuda=True)
TrainingArguments("out", overwrite_output_dir=True)
TrainingArguments("out", logging_dir="logs")
TrainingArguments("out", warmup_ratio=0.1)
TrainingArguments("out", group_by_length=True)
TrainingArguments("out", per_gpu_train_batch_size=2)
quiet = TrainingArguments("out", report_to=[])
Trainer(torch.nn.Linear(1, 1), quiet, tokenizer=None)
Trainer(torch.nn.Linear(1, 1), quiet, processing_class=None)
from transformers import AdamW
from transformers.optimization import AdamW
transformers.AdamW
from transformers import AutoModelWithLMHead
from transformers import TextDataset
from transformers import LineByLineTextDataset
open("vocab.txt", "w").write("[UNK]"); transformers.BertTokenizer("vocab.txt").batch_encode_plus
transformers.BertTokenizer("vocab.txt").encode_plus
transformers.pipelines.check_task("summarization")
transformers.pipelines.check_task("question-answering")
transformers.pipelines.check_task("text2text-generation")
from datasets import load_metric
datasets.list_metrics
from huggingface_hub import cached_download
""",
    "tensorflow": """
import keras, tensorflow as tf
def net(k=tf.keras): return k.Sequential([k.Input((2,)), k.layers.Dense(1)])
def compiled(k, optimizer): (m := net(k)).compile(optimizer, "mse"); return m
tf.Session
import tensorflow.contrib
tf.estimator.Estimator
from keras.utils import np_utils
import keras.engine
import tensorflow.keras.wrappers.scikit_learn
from keras.preprocessing.image import ImageDataGenerator
keras.backend.mean
tf.keras.optimizers.Adam(lr=0.1)
tf.keras.optimizers.legacy.Adam()
tf.keras.metrics.Mean().reset_states()
tf.keras.layers.experimental
tf.keras.callbacks.ModelCheckpoint("weights.ckpt")
tf.reshape(tf.keras.Input((2,)), [-1])
net().save("folder")
net().save_weights("weights.ckpt")
compiled(tf.keras, "sgd").fit(np.ones((1, 2)), np.ones(1), workers=1)
tf.keras.ops
tf.keras.layers.TFSMLayer
tf.keras.Sequential([keras.layers.Dense(1)])
keras.Sequential([tf.keras.layers.Dense(1)])
compiled(tf.keras, keras.optimizers.Adam())
tf.keras.models.load_model("2.14.keras")
tf.keras.models.load_model("keras-2.keras")
tf.keras.models.load_model("keras-2.h5")
tf.keras.models.load_model("keras-2")
tf.keras.models.load_model("keras-3.keras")
tf.keras.models.load_model("keras-3.h5")
""",
}
SAVE_KERAS = """
import sys, tensorflow as tf
inputs = tf.keras.Input((2,))
for name in sys.argv[1:]:
    tf.keras.Model(inputs, tf.keras.layers.Dense(1)(inputs)).save(name)
"""
SAVE_TORCH = """
import torch
torch.jit.script(torch.nn.TransformerEncoderLayer(4, 2, 8)).save("attention.pt")
"""


def python(framework, version, folder, *arguments, legacy=None):
    prefix = ensure_prefix(framework, version=version)
    environment = prefix.environment | ({SETTING: legacy} if legacy else {})
    command = [prefix.bin / "python", *arguments]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)


def save_models(framework, folder):
    if framework == "pytorch":
        python(framework, None, folder, "-c", SAVE_TORCH)
    if framework == "tensorflow":
        save = (framework, None, folder, "-c", SAVE_KERAS)
        python(*save, "keras-2.keras", "keras-2.h5", "keras-2")
        python(*save, "keras-3.keras", "keras-3.h5", legacy="0")
        python(framework, "2.14", folder, "-c", SAVE_KERAS, "2.14.keras")


@pytest.mark.slow
@pytest.mark.rarely_changed
@pytest.mark.parametrize("framework", OWN)
def test_the_advice_leads_to_where_the_code_works(framework, tmp_path):
    save_models(framework, tmp_path)
    statements = json.dumps([*filter(None, (EVERYWHERE + OWN[framework]).splitlines())])
    outcomes = {}
    for row in (row for row in rows(framework) if row.device == "cpu"):
        has_both = framework == "tensorflow" and row.is_current
        version = None if row.is_current else row.version
        for legacy in ("1", "0") if has_both else (None,):
            output = python(framework, version, tmp_path, PROGRAM, statements, legacy=legacy)
            outcomes[row.version, legacy] = json.loads(output.splitlines()[-1])

    wrong = []
    for (version, legacy), found in outcomes.items():
        for statement, advice in ((key, text) for key, text in found.items() if text):
            working = {place for place, each in outcomes.items() if not each[statement]}
            named = re.search(r"--framework-version (\d+\.\d+)", advice)
            setting = re.search(rf"{SETTING}=(\d)", advice)
            if "No --framework-version" in advice:
                is_right = not working
            else:
                # With a choice of Keras, either way that it offers may be the one.
                offered = {(named[1], None), (named[1], "1")} if named else set()
                if setting:
                    offered.add((version if legacy else named and named[1], setting[1]))
                is_right = bool(offered & working)
            wrong += [] if is_right else [(version, legacy, statement, advice)]
    assert not wrong, "\n".join(map(str, wrong))
    assert sum(map(bool, next(iter(outcomes.values())).values())) > 10


@pytest.mark.parametrize(
    ("row", "error", "advice"),
    [
        ("pytorch:cpu", "No module named 'torch._six'", "PyTorch 1.13 images: --framework-version"),
        ("pytorch:gpu", "No module named 'imp'", "CPUs only: --framework-version 2.6"),
        ("pytorch:1.13-cpu", "module 'numpy' has no attribute 'float'", "have replaced"),
        ("pytorch:cpu", "Unknown builtin op: aten::future", "No --framework-version is newer"),
        ("huggingface:cpu", "module 'datasets' has no attribute 'load_metric'", "version 4.37"),
        ("huggingface:4.26-cpu", "module 'torch' has no attribute 'compile'", "newer PyTorch"),
        ("huggingface:4.37-cpu", "Transformers does not recognize this architecture", "Face 5."),
        ("pytorch:cpu", "cannot import name 'AdamW' from 'transformers'", "transformers<4.50 in"),
        ("chainer:cpu", "module 'numpy' has no attribute 'int'", "No --framework-version has"),
        ("tensorflow:cpu", "module 'tensorflow' has no attribute 'estimator'", "version 2.14"),
        ("tensorflow:cpu", "'Mean' object has no attribute 'reset_states'", f"{SETTING}=1"),
    ],
)
def test_the_advice_depends_on_the_row(monkeypatch, row, error, advice):
    framework, tag = row.split(":")
    monkeypatch.setenv("SAGEDOCK_FRAMEWORK", framework)
    monkeypatch.setenv("SAGEDOCK_ROW", tag)
    monkeypatch.setenv(SETTING, "0")
    assert advice in fix_for(error)
    assert fix_for("ValueError: the labels are missing") is None
