"""Answers {"inputs": ...} with {"label": ..., "score": ...}. The other hooks are the defaults."""

from typing import Any

# A text whose best score is lower than this is left for a person to sort.
THRESHOLD = 0.0


def predict_fn(ticket: dict[str, Any], pipeline: Any) -> dict[str, object]:
    [best] = pipeline(str(ticket["inputs"]), truncation=True)
    label = best["label"] if best["score"] >= THRESHOLD else "unsure"
    return {"label": label, "score": round(best["score"], 3)}
