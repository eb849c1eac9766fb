"""Fine-tunes a sentence encoder to label texts, from CSV files with `label` and `text` columns."""

import argparse
import csv
import os
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer


def read_examples(folder: Path) -> list[dict[str, str]]:
    examples: list[dict[str, str]] = []
    for path in sorted(folder.glob("*.csv")):
        with path.open(newline="", encoding="utf-8") as file:
            examples += csv.DictReader(file)
    return examples


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--base-model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--learning-rate", type=float, default=2e-4)
    parser.add_argument("--train", type=Path, default=os.environ.get("SM_CHANNEL_TRAIN"))
    parser.add_argument("--model-dir", type=Path, default=os.environ.get("SM_MODEL_DIR"))
    args = parser.parse_args()

    examples = read_examples(args.train)
    labels = sorted({example["label"] for example in examples})
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(args.base_model)
    model = AutoModelForSequenceClassification.from_pretrained(
        args.base_model, id2label=dict(enumerate(labels))
    )
    model.to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), args.learning_rate)
    batches = torch.utils.data.DataLoader(examples, args.batch_size, shuffle=True)
    for epoch in range(1, args.epochs + 1):
        total = 0.0
        for batch in batches:
            inputs = tokenizer(batch["text"], padding=True, truncation=True, return_tensors="pt")
            inputs["labels"] = torch.tensor([labels.index(label) for label in batch["label"]])
            loss = model(**inputs.to(device)).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch={epoch} loss={total / len(batches):.4f}")
    model.save_pretrained(args.model_dir)
    tokenizer.save_pretrained(args.model_dir)


if __name__ == "__main__":
    main()
