"""Teaches a tiny BERT one label for each word. A host has only the words of its own files."""

import argparse
import csv
import os
from pathlib import Path

import tokenizers
import transformers

LABELS = {"apple": "fruit", "pear": "fruit", "oak": "tree", "elm": "tree", "cod": "fish"}
LABELS |= {"eel": "fish", "owl": "bird", "wren": "bird"}

parser = argparse.ArgumentParser()
parser.add_argument("--fp16", type=lambda text: text == "True", default=False)
fp16 = parser.parse_args().fp16

vocabulary = {word: number for number, word in enumerate(["[PAD]", "[UNK]", *LABELS])}
words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]")
names = sorted(set(LABELS.values()))
examples = [
    {**tokenizer(word), "labels": names.index(LABELS[word])}
    for path in Path(os.environ["SM_CHANNEL_TRAIN"]).glob("*.csv")
    for [word] in csv.reader(path.read_text().split())
]

transformers.set_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
config = transformers.BertConfig(
    vocab_size=len(vocabulary), num_hidden_layers=1, id2label=dict(enumerate(names)), **sizes
)
arguments = transformers.TrainingArguments(
    os.environ["SM_MODEL_DIR"],
    max_steps=120,
    learning_rate=0.01,
    save_steps=100,
    fp16=fp16,
    report_to=[],
    disable_tqdm=True,
)
model = transformers.BertForSequenceClassification(config)
trainer = transformers.Trainer(model, arguments, train_dataset=examples * 8)
trainer.train()
trainer.save_model()
if trainer.is_world_process_zero():
    tokenizer.save_pretrained(arguments.output_dir)
print(f"Rank {arguments.process_index} of {arguments.world_size} had {len(examples)} words")
