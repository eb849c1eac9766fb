"""Generated text, a token at a time, in the events of Text Generation Inference."""

import queue
import threading
from collections.abc import Iterator
from typing import Any

from sagedock_contract.runtime import other_rows
from sagedock_serving.adapters.huggingface import calls
from sagedock_serving.errors import HttpError

_TASKS = ("text-generation", "text2text-generation", "summarization", "translation")
# A token's text depends on those before it, such as for its leading space.
_CONTEXT = 5


class _CallerLeft(Exception):
    pass


class _Streamer:
    """What `generate` gives the prompt, and then each new token."""

    def __init__(self) -> None:
        self.items: queue.SimpleQueue[list[int] | BaseException | None] = queue.SimpleQueue()
        self.is_wanted = True

    def put(self, ids: Any) -> None:
        if not self.is_wanted:
            raise _CallerLeft
        if ids.dim() > 1 and len(ids) > 1:
            raise HttpError(400, "A stream holds one text. Leave out num_return_sequences.")
        self.items.put(ids.flatten().tolist())

    def end(self) -> None:
        """The stream ends only once the pipeline has returned."""


def generates(model: Any) -> bool:
    return str(getattr(model, "task", "")).partition("_")[0] in _TASKS


def stream(pipeline: Any, inputs: Any, parameters: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """An event for each token. The last one also has the whole text."""
    import transformers

    if not hasattr(transformers, "TextStreamer"):
        row = other_rows.newest_before("transformers", "5")
        fix = other_rows.recommend(row) if row else ""
        raise HttpError(400, f"This version of transformers cannot stream. {fix}")
    is_chat = isinstance(inputs, list) and all(isinstance(each, dict) for each in inputs)
    if not (isinstance(inputs, str) or is_chat):
        raise HttpError(400, 'A stream holds one text. Send one prompt or one chat as "inputs".')
    streamer = _Streamer()

    def generate() -> None:
        try:
            calls.run(pipeline, inputs, parameters | {"streamer": streamer})
        except BaseException as error:
            streamer.items.put(error)
        else:
            streamer.items.put(None)

    # `generate` only calls back, so it takes a thread to turn it into an iterator.
    thread = threading.Thread(target=generate, name="generate")
    thread.start()
    try:
        text = inputs if parameters.get("return_full_text") and not is_chat else ""
        event: dict[str, Any] | None = None
        for index, (token, unfinished) in enumerate(_tokens(streamer, pipeline.tokenizer), 1):
            # An event waits for the next, since only that shows that it is not the last.
            if event:
                yield event
            text += "" if token["special"] else token["text"]
            event = {"index": index, "token": token, "generated_text": None, "details": None}
            rest = unfinished
        if event:
            event["token"]["text"] += "" if event["token"]["special"] else rest
            yield event | {"generated_text": text + rest}
    finally:
        streamer.is_wanted = False
        thread.join()


def _tokens(streamer: _Streamer, tokenizer: Any) -> Iterator[tuple[dict[str, Any], str]]:
    """Each token, with the text that is held back since its last character is incomplete."""

    def decode(ids: list[int], skip: bool = True) -> str:
        return str(
            tokenizer.decode(ids, skip_special_tokens=skip, clean_up_tokenization_spaces=False)
        )

    special = set(tokenizer.all_special_ids)
    special |= {n for n, t in getattr(tokenizer, "added_tokens_decoder", {}).items() if t.special}
    shown: list[int] | None = None
    held: list[int] = []
    unfinished = ""
    while (ids := streamer.items.get()) is not None:
        if isinstance(ids, BaseException):
            raise ids
        if shown is None:
            shown = [each for each in ids if each not in special][-_CONTEXT:]
            continue
        for each in ids:
            if each in special:
                text = decode([each], skip=False)
            else:
                held.append(each)
                text = decode(shown + held)[len(decode(shown)) :]
                # The rest of a character's bytes may be in the next token.
                if text.endswith("\ufffd"):
                    unfinished, text = text, ""
                elif text:
                    shown, held, unfinished = held, [], ""
            token = {"id": each, "text": text, "logprob": None, "special": each in special}
            yield token, unfinished
