"""Makes the pipeline for a saved model."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sagedock_contract.artifacts import holds_transformers_model
from sagedock_contract.errors import UserError
from sagedock_contract.runtime import other_rows
from sagedock_serving.handling import hub

# By how an architecture's name ends. The first that fits decides.
_TASKS = {
    "TapasForQuestionAnswering": "table-question-answering",
    "ForQuestionAnswering": "question-answering",
    "ForTokenClassification": "token-classification",
    "ForSequenceClassification": "text-classification",
    "ForMaskedLM": "fill-mask",
    "ForCausalLM": "text-generation",
    "GPT2LMHeadModel": "text-generation",
    "ForImageClassification": "image-classification",
    "ForObjectDetection": "object-detection",
    "ForAudioClassification": "audio-classification",
    "ForCTC": "automatic-speech-recognition",
    "WhisperForConditionalGeneration": "automatic-speech-recognition",
    "ForConditionalGeneration": "text2text-generation",
    "MTModel": "text2text-generation",
    "EncoderDecoderModel": "text2text-generation",
    "T5WithLMHeadModel": "text2text-generation",
}
_PEFT_TASKS = {
    "SEQ_CLS": "text-classification",
    "TOKEN_CLS": "token-classification",
    "QUESTION_ANS": "question-answering",
    "CAUSAL_LM": "text-generation",
    "SEQ_2_SEQ_LM": "text2text-generation",
    "FEATURE_EXTRACTION": "feature-extraction",
}
# The first version of transformers that lacks each.
_DROPPED = {
    "conversational": "4.42",
    **dict.fromkeys(("question-answering", "visual-question-answering", "vqa"), "5"),
    **dict.fromkeys(("summarization", "translation", "text2text-generation"), "5"),
    **dict.fromkeys(("image-to-text", "image-to-image"), "5"),
}
_DROPPED_TASK = re.compile(r"(?:The task|Unknown task) ([a-z2-]+)")
_CONFIG, _PEFT_CONFIG = "config.json", "adapter_config.json"
_TOKENIZER = ["tokenizer*", "vocab.*", "*.model"]
_WEIGHTS_ONLY = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"


def infer_task(folder: Path, config: str = _CONFIG, index: int = 0) -> str:
    _require_model(folder, config)
    if (folder / config).is_file():
        architecture = str((_read(folder / config).get("architectures") or ["none"])[index])
        task = next((task for end, task in _TASKS.items() if architecture.endswith(end)), None)
    else:
        architecture = str(_read(folder / _PEFT_CONFIG).get("task_type"))
        task = _PEFT_TASKS.get(architecture)
    if not task:
        raise UserError(
            f"The model's architecture ({architecture}) does not tell its task. Set HF_TASK, "
            "such as to feature-extraction, or define model_fn in code/inference.py."
        )
    return task


def load(task: str, device: int, folder: Path, **options: Any) -> Any:
    """`device` is a GPU's number, or -1 for the CPU."""
    _require_model(folder, _CONFIG)
    from transformers import logging, pipeline

    logging.disable_progress_bar()
    is_trusted = hub.trusts_remote_code()
    base = _base_of_adapter(folder)
    options = (base or {"model": str(folder)}) | options
    with contextlib.nullcontext() if is_trusted else _unpickling_only_weights():
        try:
            loaded = pipeline(task, device=device, trust_remote_code=is_trusted, **options)
        except (OSError, TypeError):
            has_weights = holds_transformers_model(folder) and not base
            if has_weights and not _holds(folder, *_TOKENIZER, "*processor_config.json"):
                raise _no_tokenizer(folder) from None
            raise
        if base:
            from peft import PeftModel

            # Given the adapter's folder, transformers 4 would load only its base.
            loaded.model = PeftModel.from_pretrained(loaded.model, str(folder)).eval()
    _require_vocabulary(loaded.tokenizer)
    return loaded


def explain(error: BaseException) -> str | None:
    """The fix for a pipeline that could not be made, whether by us or by a model_fn."""
    if "trust_remote_code=True" in str(error):
        return (
            "The model has code of its own, which must run for it to load. "
            "If you trust its authors, set HF_TRUST_REMOTE_CODE=true."
        )
    named = _DROPPED_TASK.search(str(error)) if isinstance(error, KeyError) else None
    if not named or named[1] not in _DROPPED:
        return None
    row = other_rows.newest_before("transformers", _DROPPED[named[1]])
    fix = other_rows.recommend(row) if row else "Pin an older one in code/requirements.txt."
    return f"This version of transformers has no pipeline for {named[1]}. {fix}"


def _require_model(folder: Path, config: str) -> None:
    if (folder / config).is_file() or (folder / _PEFT_CONFIG).is_file():
        return
    names = sorted(entry.name for entry in folder.glob("[!.]*"))
    if "model_index.json" in names:
        fix = "For diffusers, list it in code/requirements.txt and define model_fn and predict_fn."
    elif any(name.startswith("checkpoint-") for name in names):
        fix = "End the training script with trainer.save_model(model_dir)."
    else:
        fix = "Put what save_pretrained wrote directly there, set HF_MODEL_ID, or define model_fn."
    raise UserError(
        f"With no model_fn, {folder} must hold {config}, but it holds "
        f"{', '.join(names[:20]) or 'nothing'}. {fix}"
    )


def _base_of_adapter(folder: Path) -> dict[str, str]:
    """The pipeline's arguments for the model that a PEFT adapter changes. Empty for any other."""
    if not (folder / _PEFT_CONFIG).is_file():
        return {}
    base = _read(folder / _PEFT_CONFIG).get("base_model_name_or_path")
    if _holds(folder, "model*.safetensors", "pytorch_model*.bin"):
        return {}
    if not base:
        raise UserError(f"{folder / _PEFT_CONFIG} names no base model. Merge the adapter into it.")
    own = {"config": [_CONFIG], "tokenizer": _TOKENIZER}
    return {"model": base} | {part: str(folder) for part in own if _holds(folder, *own[part])}


def _holds(folder: Path, *patterns: str) -> bool:
    return any(any(folder.glob(pattern)) for pattern in patterns)


def _read(path: Path) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(config := json.loads(path.read_bytes()), dict):
            return config
    raise UserError(f"{path} is not a JSON object. Save the model again.")


def _require_vocabulary(tokenizer: Any) -> None:
    """transformers 5 makes up a tokenizer that has no files, to which every word is unknown."""
    files = getattr(tokenizer, "vocab_files_names", {}).values()
    folder = Path(getattr(tokenizer, "name_or_path", ""))
    if not files or not folder.is_absolute():
        return
    if not _holds(folder, *files, *_TOKENIZER):
        raise _no_tokenizer(folder)


def _no_tokenizer(folder: Path) -> UserError:
    return UserError(
        f"{folder} holds no tokenizer or processor. Save it beside the model, as with "
        "tokenizer.save_pretrained(model_dir)."
    )


@contextlib.contextmanager
def _unpickling_only_weights() -> Iterator[None]:
    """An old transformers would run whatever the Hub's pytorch_model.bin holds."""
    is_wanted = bool(os.environ.get("HF_MODEL_ID")) and not any(
        name in os.environ for name in (_WEIGHTS_ONLY, "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
    )
    if is_wanted:
        os.environ[_WEIGHTS_ONLY] = "1"
    try:
        yield
    finally:
        if is_wanted:
            del os.environ[_WEIGHTS_ONLY]
