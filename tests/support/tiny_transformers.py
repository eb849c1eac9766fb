"""Tiny transformers models with seeded weights, which any row's Python can build offline."""

import json
import string
import subprocess
import sys
from pathlib import Path

# Each folder's name, with its task.
TASKS = {
    "classifier": "text-classification",
    "tagger": "token-classification",
    "answerer": "question-answering",
    "embedder": "feature-extraction",
    "generator": "text-generation",
    "viewer": "image-classification",
    "listener": "automatic-speech-recognition",
}
WORDS = ("good", "bad", "film", "who", "lives", "in", "paris", "anna", "the", "a", "é", ".", "?")
LABELS = ("négatif", "neutral", "positive")


def build(runtime, folder, *names):
    """Save these models, or all, each in `folder`/<name>. It takes one import of transformers."""
    command = [runtime.bin / "python", __file__, folder, *(names or TASKS)]
    subprocess.run(command, env=runtime.environment, check=True)
    return folder


def _make(name, folder):
    import transformers as t

    size = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    size |= {"intermediate_size": 64, "initializer_range": 0.5}
    labels = {"id2label": dict(enumerate(LABELS)), "label2id": {n: i for i, n in enumerate(LABELS)}}
    if name == "generator":
        from tokenizers.pre_tokenizers import ByteLevel

        pieces = ["<|endoftext|>", *sorted(ByteLevel.alphabet())]
        (folder / "vocab.json").write_text(json.dumps({p: i for i, p in enumerate(pieces)}))
        (folder / "merges.txt").write_text("#version: 0.2\n")
        shape = {"n_embd": 32, "n_layer": 1, "n_head": 2, "initializer_range": 0.5}
        config = t.GPT2Config(vocab_size=len(pieces), bos_token_id=0, eos_token_id=0, **shape)
        return t.GPT2LMHeadModel(config), t.GPT2TokenizerFast.from_pretrained(folder)
    if name == "viewer":
        config = t.ViTConfig(image_size=16, patch_size=8, **size, **labels)
        processor = t.ViTImageProcessor(size={"height": 16, "width": 16})
        return t.ViTForImageClassification(config), processor
    if name == "listener":
        letters = ["<pad>", "<s>", "</s>", "<unk>", "|", *string.ascii_uppercase]
        (folder / "vocab.json").write_text(json.dumps({p: i for i, p in enumerate(letters)}))
        layers = {"conv_dim": (8, 8), "conv_kernel": (10, 8), "conv_stride": (10, 8)}
        config = t.Wav2Vec2Config(vocab_size=len(letters), **layers, **size)
        tokenizer = t.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))
        return t.Wav2Vec2ForCTC(config), tokenizer, t.Wav2Vec2FeatureExtractor()
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *map(str, range(600))]
    (folder / "vocab.txt").write_text("\n".join(words))
    network = {
        "classifier": t.BertForSequenceClassification,
        "tagger": t.BertForTokenClassification,
        "answerer": t.BertForQuestionAnswering,
        "embedder": t.BertModel,
    }[name]
    named = labels if name in ("classifier", "tagger") else {}
    config = t.BertConfig(vocab_size=len(words), **size, **named)
    return network(config), t.BertTokenizerFast.from_pretrained(folder, model_max_length=512)


if __name__ == "__main__":
    # This folder has modules with the names of others, such as `datasets`.
    del sys.path[0]
    import torch

    for name in sys.argv[2:]:
        target = Path(sys.argv[1], name)
        target.mkdir(parents=True)
        torch.manual_seed(0)
        for part in _make(name, target):
            part.save_pretrained(target)
