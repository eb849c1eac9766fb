"""Fine-tunes a sentence encoder to label texts, from CSV files with `label` and `text` columns."""

import argparse
import csv
import os
from pathlib import Path

import transformers


def read_examples(folder: Path) -> list[dict[str, str]]:
    examples: list[dict[str, str]] = []
    for path in sorted(folder.glob("*.csv")):
        with path.open(newline="", encoding="utf-8") as file:
            examples += csv.DictReader(file)
    return examples


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--base-model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--learning-rate", type=float, default=3e-4)
    parser.add_argument("--train", type=Path, default=os.environ.get("SM_CHANNEL_TRAIN"))
    parser.add_argument("--model-dir", default=os.environ.get("SM_MODEL_DIR"))
    args = parser.parse_args()

    examples = read_examples(args.train)
    labels = sorted({example["label"] for example in examples})
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.base_model)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        args.base_model, id2label=dict(enumerate(labels))
    )
    rows = [
        {**tokenizer(example["text"], truncation=True), "labels": labels.index(example["label"])}
        for example in examples
    ]
    settings = transformers.TrainingArguments(
        args.model_dir,
        num_train_epochs=args.epochs,
        learning_rate=args.learning_rate,
        logging_strategy="epoch",
        save_strategy="no",
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(model, settings, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
