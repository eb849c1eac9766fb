"""The errors of code or models that were made for other versions, and the rows that have those."""

import os
import re
from typing import NamedTuple

from sagedock_contract.runtime import matrix, other_rows


class _Removal(NamedTuple):
    package: str
    version: str
    """The first without it."""
    instead: str


_REMOVALS = {
    r"No module named '(imp|asyncore|asynchat)'": _Removal(
        "python", "3.12", "Use importlib for imp, and asyncio for the others"
    ),
    r"(module 'collections' has no attribute|cannot import name(?= '\w+' from 'collections')) "
    r"'(Callable|Iterable|(Mutable)?(Mapping|Sequence|Set))'": _Removal(
        "python", "3.10", "Take it from collections.abc"
    ),
    r"module 'numpy' has no attribute '(float|int|bool|object|str|complex)'": _Removal(
        "numpy", "1.24", "Use the built-in type of that name"
    ),
    r"was removed in the NumPy 2\.0 release"
    r"|module 'numpy' has no attribute '(product|cumproduct|alltrue|sometrue)'": _Removal(
        "numpy", "2.0", "Use its newer name"
    ),
    r"'(DataFrame|Series)' object has no attribute '(append|iteritems)'": _Removal(
        "pandas", "2.0", "Use concat for append, and items for iteritems"
    ),
    r"read_csv\(\) got an unexpected keyword argument '((error|warn)_bad_lines|squeeze)'": _Removal(
        "pandas", "2.0", "Use on_bad_lines, or the result's squeeze()"
    ),
    r"fillna\(\) got an unexpected keyword argument 'method'"
    r"|'DataFrame' object has no attribute 'applymap'": _Removal(
        "pandas", "3.0", "Use ffill, bfill or map"
    ),
    r"module 'PIL\.Image' has no attribute 'ANTIALIAS'": _Removal(
        "pillow", "10.0", "Use Image.LANCZOS"
    ),
    r"cannot import name 'joblib' from 'sklearn\.externals'"
    r"|No module named 'sklearn\.externals\.joblib'": _Removal(
        "scikit-learn", "0.23", "Import joblib itself"
    ),
    r"`load_boston` has been removed": _Removal("scikit-learn", "1.2", "Use another data set"),
    r"cannot import name 'plot_(confusion_matrix|roc_curve|precision_recall_curve)' from 'sklearn"
    r"|'\w+(Vectorizer|Encoder)' object has no attribute 'get_feature_names'": _Removal(
        "scikit-learn", "1.2", "Use the Display classes, or get_feature_names_out"
    ),
    r"OneHotEncoder\.__init__\(\) got an unexpected keyword argument 'sparse'": _Removal(
        "scikit-learn", "1.4", "Use sparse_output"
    ),
    r"got an unexpected keyword argument 'squared'": _Removal(
        "scikit-learn", "1.6", "Use root_mean_squared_error"
    ),
    r"No module named 'torch\._six'": _Removal("torch", "2.0", "Use Python's own types"),
    r"(LR\w*|Restarts)\.__init__\(\) got an unexpected keyword argument 'verbose'": _Removal(
        "torch", "2.7", "Leave verbose out"
    ),
    r"No module named 'torchvision\.models\.utils'": _Removal(
        "torchvision", "0.11", "Take load_state_dict_from_url from torch.hub"
    ),
    r"cannot import name 'model_urls' from 'torchvision": _Removal(
        "torchvision", "0.15", "Use the url of the model's Weights"
    ),
    r"No module named 'torchvision\.transforms\.functional_tensor'": _Removal(
        "torchvision", "0.17", "Use torchvision.transforms.functional"
    ),
    r"TrainingArguments\.__init__\(\) got an unexpected keyword argument 'evaluation_strategy'": (
        _Removal("transformers", "4.50", "Use eval_strategy")
    ),
    r"cannot import name 'AdamW' from 'transformers|module '?transformers[\w.]*'? has no "
    r"attribute '?AdamW": _Removal("transformers", "4.50", "Use torch.optim.AdamW"),
    r"Trainer\.__init__\(\) got an unexpected keyword argument 'tokenizer'": _Removal(
        "transformers", "5.0", "Use processing_class"
    ),
    r"TrainingArguments\.__init__\(\) got an unexpected keyword argument "
    r"'(no_cuda|overwrite_output_dir|logging_dir|warmup_ratio|group_by_length|save_safetensors"
    r"|per_gpu_(train|eval)_batch_size)'": _Removal(
        "transformers", "5.0", "Leave it out, or look up its successor in TrainingArguments"
    ),
    r"Tokenizer\w* has no attribute (batch_)?encode_plus": _Removal(
        "transformers", "5.0", "Call the tokenizer itself"
    ),
    r"cannot import name '(AutoModelWithLMHead|TextDataset|LineByLineTextDataset)' from "
    r"'transformers": _Removal(
        "transformers", "5.0", "Use the task's own AutoModel class, and the datasets library"
    ),
    r"The task \S+ has been removed from transformers": _Removal(
        "transformers", "5.0", "Call the model itself"
    ),
    r"cannot import name '(load|list)_metrics?' from 'datasets"
    r"|module 'datasets' has no attribute '(load|list)_metrics?'": _Removal(
        "datasets", "3.0", "Use evaluate.load"
    ),
    r"cannot import name 'cached_download' from 'huggingface_hub": _Removal(
        "huggingface-hub", "0.26", "Use hf_hub_download"
    ),
    r"No module named 'tensorflow\.contrib'|module 'tensorflow' has no attribute "
    r"'(Session|placeholder|ConfigProto|get_variable|logging|app|contrib)'": _Removal(
        "tensorflow", "2.0", "Look for it in tf.compat.v1"
    ),
    r"No module named '(keras\.(engine|layers\.core|utils\.np_utils)|[\w.]*keras\.wrappers)"
    r"|cannot import name 'np_utils' from 'keras": _Removal(
        "tensorflow", "2.13", "Import from tf.keras, keras.utils or keras.layers, or use scikeras"
    ),
    r"No module named 'tensorflow[._]estimator|cannot import name 'estimator' from 'tensorflow"
    r"|module 'tensorflow[\w.]*' has no attribute 'estimator'": _Removal(
        "tensorflow", "2.16", "Port the model to Keras"
    ),
}
_FROM_A_NEWER_VERSION = re.compile(
    r"Unknown builtin op: aten::|the maximum supported version for reading"
    r"|module 'torch[\w.]*' has no attribute '(compile|scaled_dot_product_attention)'"
    r"|parent module tf_keras\.src\.engine|Unrecognized keyword arguments: \['optional'\]"
)
_FROM_NEWER_TRANSFORMERS = re.compile(
    r"(Trainer|TrainingArguments)\.__init__\(\) got an unexpected keyword argument "
    r"'(eval_strategy|processing_class|use_cpu)'|Transformers does not recognize this architecture"
)
_FROM_AN_OLDER_KERAS = re.compile(
    r"expected \d+ variables, but received 0 variables during loading"
    r"|parent module '?keras\.src\.engine"
)
_NEEDS_KERAS_2 = re.compile(
    r"Keras 3 only supports|(not supported|deprecated) in Keras 3|'module': 'tf_keras"
    r"|Invalid filepath extension for saving|must end in `\.(keras|weights\.h5)`"
    r"|Argument\(s\) not recognized: \{'lr'|A KerasTensor cannot be used as input to a TensorFlow"
    r"|object has no attribute '(reset_states|lr|(fit|predict|evaluate)_generator)'"
    r"|fit\(\) got an unexpected keyword argument '(workers|use_multiprocessing|max_queue_size)'"
    r"|module 'keras\.(_tf_keras[\w.]*|backend)' has no attribute"
    r"|No module named 'keras\.preprocessing|cannot import name '\w+' from 'keras\.preprocessing"
)
_NEEDS_KERAS_3 = re.compile(
    r"parent module (tf_)?keras\.src\.models|Unrecognized keyword arguments: \['batch_shape'"
    r"|using config=\{'batch_shape'|cannot import name '(ops|random|tree)' from '[\w.]*keras"
    r"|module '[\w.]*keras[\w.]*' has no attribute '(ops|random|tree|TFSMLayer|Variable)'"
)
_MIXES_KERAS = re.compile(
    r"(must be an instance of class Layer|Only instances of `keras\.Layer`|optimizer identifier)"
    r".*<(class ')?(tf_)?keras\.src\.|has no attribute '_implements_train_batch_hooks'"
    r"|'tuple' object has no attribute 'rank'"
)
_SETTING = "TF_USE_LEGACY_KERAS"


def fix_for(text: str) -> str | None:
    """What to do about an error message that shows another version to be needed, if it does."""
    for pattern, removal in _REMOVALS.items():
        if re.search(pattern, text):
            return _explain(removal)
    row = matrix.own_row()
    if not row:
        return None
    if row.facts["adapter"] == "tensorflow" and (fix := _keras_fix(text, row.is_current)):
        return fix
    newest = matrix.rows()[0]
    if _FROM_A_NEWER_VERSION.search(text):
        own, latest = row.base or row, newest.base or newest
        return _explain_newer(own.facts["title"], own.version, latest.version)
    if row.pin("transformers") and _FROM_NEWER_TRANSFORMERS.search(text):
        return _explain_newer("transformers", row.version, newest.version)
    return None


def _explain_newer(library: str, own: str, newest: str) -> str:
    cause = f"It was made for a newer {library} than this image's {own}."
    if own == newest:
        return f"{cause} No --framework-version is newer, so pin it in requirements.txt."
    return f"{cause} {other_rows.recommend(matrix.rows()[0])}"


def _explain(removal: _Removal) -> str:
    package, version, instead = removal
    cause = f"That was removed in {package.replace('python', 'Python')} {version}. {instead}."
    row = other_rows.newest_before(package, version)
    if row is None and other_rows.none_has(package):
        return f"{cause} Or put {package}<{version} in requirements.txt."
    if row is None:
        return f"{cause} No --framework-version has it."
    if row == matrix.own_row():
        return f"{cause} Or keep the image's {package}, which the requirements have replaced."
    return f"{cause} {other_rows.recommend(row, 'Or use')}"


def _keras_fix(text: str, has_both: bool) -> str | None:
    is_legacy = not has_both or os.environ.get(_SETTING, "").lower() in ("1", "true")
    older = other_rows.newest_before("tensorflow", "2.16")
    all_keras_2 = f"--framework-version {older.version} has only Keras 2." if older else ""
    if _NEEDS_KERAS_3.search(text) and is_legacy:
        newer = "" if has_both else f" {other_rows.recommend(matrix.rows()[0])}"
        return f"That needs Keras 3, and tf.keras is Keras 2 here. Set {_SETTING}=0.{newer}"
    if not has_both:
        return None
    if _FROM_AN_OLDER_KERAS.search(text) and older:
        return f"The file may be from TensorFlow 2.15 or earlier. {other_rows.recommend(older)}"
    if _NEEDS_KERAS_2.search(text):
        switch = "" if is_legacy else f"Set {_SETTING}=1 to make tf.keras Keras 2. "
        return f"That needs Keras 2. {switch}`import keras` is always Keras 3 here. {all_keras_2}"
    if _MIXES_KERAS.search(text) and is_legacy:
        return (
            "tf.keras is Keras 2 here, and `import keras` is Keras 3. Take everything from one, "
            f"or set {_SETTING}=0 to make both Keras 3. {all_keras_2}"
        )
    return None
