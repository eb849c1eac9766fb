"""What the graph alone proves, with no trial to save it."""

import json
import random
import subprocess
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.rarely_changed]

ATTEND = "F.scaled_dot_product_attention(x, x, x"
VERDICTS = {
    "padded": [
        "linear(x).relu()",
        "x[:, 0]",
        "(x * m).sum(1) / m.sum(1)",
        "x.masked_fill(m == 0, LOW).amax(1)",
        "(x.masked_fill(m == 0, LOW).softmax(1) * x).sum(1).relu()",
        "x.masked_fill(~(m.bool() & rare), -torch.inf).amax(1)",
        f"{ATTEND}, keys & (torch.arange(L) <= torch.arange(L)[:, None]))",
        "x + table.weight[:L]",
        "table(mask.cumsum(1) + torch.arange(L))",
        "x.reshape(-1, 4).softmax(1).view(B, L, 4).transpose(0, 1)",
        "x @ T",
        "(x @ T).masked_fill(~keys, -torch.inf).softmax(-1) @ x",
        "(x @ T + (1.0 - keys.float()) * torch.finfo(x.dtype).min).softmax(-1) @ x",
        f"{ATTEND}, keys)",
        f"{ATTEND}, is_causal=True)",
        "heads(x, x, x, key_padding_mask=mask == 0)[0]",
        "mask[torch.arange(B)[:, None], torch.arange(L)] * x[..., 0]",
    ],
    "rows": [
        "x.mean(1)",
        # A row may see nothing.
        "(x.masked_fill(~(m.bool() & rare), LOW).softmax(1) * x).sum(1)",
        "(x.masked_fill(~rare, LOW) + (1.0 - m) * LOW).softmax(1)",
        "(x + rare.float().log()).masked_fill(m == 0, LOW).softmax(1)",
        "x.masked_fill(~rare, -torch.inf).masked_fill(m == 0, LOW).amax(1)",
        f"{ATTEND}, keys & rare.mT)",
        f"{ATTEND}, keys & keys.mT)",
        f"{ATTEND}, keys & (torch.arange(L) < torch.arange(L)[:, None]))",
        # Real scores may be as low as the fill.
        "x.masked_fill(m == 0, -1e9).amax(1)",
        "x.masked_fill(m == 0, -1e9).softmax(1)",
        # The padding is NaN, and no result shows it.
        "(x.masked_fill(m == 0, -torch.inf).softmax(2) * m).sum(1).argmax(1)",
        "(x.abs().log() * m).sum(1).nan_to_num()",
        "(x / x.norm(dim=2, keepdim=True) * m).sum(1).argmax(1)",
        "(x / x.norm(dim=2, keepdim=True) * m != 0).float().sum(1)",
        "linear(x).sum(1)",
        "x.amax(1)",
        "x[:, -1]",
        "x / L",
        "x + torch.arange(L).flip(0)[:, None]",
        "x + table.weight[-L:]",
        "(x @ T).softmax(-1) @ x",
        "(x @ T - 10 * (1.0 - keys.float())).softmax(-1) @ x",
        "(x @ T).masked_fill(~keys.mT, -torch.inf).softmax(-1) @ x",
        "(x @ T).masked_fill(keys, LOW).softmax(-1) @ x",
        f"{ATTEND})",
        "conv(linear(x).mT)",
        "norm(T)",
        "lstm(x)[0]",
        "lstm(x)[1][0]",
    ],
    "alone": [
        "x - x.mean(0)",
        "x / x.max()",
        "x.softmax(0)",
        "x.cumsum(0)",
        "x.flip(0)",
        "x.roll(1, 0)",
        "x[0]",
        "x[:1] + x",
        "x * B",
        "x + torch.arange(B)[:, None, None]",
        "x + table.weight[:B, None]",
        "table(torch.arange(B))",
        "x[torch.arange(B) // 2]",
        "x[mask[:, 0]]",
        "x[:, 0] @ x[:, 0].T",
        "torch.cat([x, x])",
        "x.reshape(L, B, 4).transpose(0, 1)",
        "x.reshape(4, -1).sum(0).view(B, L)",
        "F.batch_norm(T, None, None, training=True)",
        "F.layer_norm(x[:, 0].T, [B]).T",
        # A common slip: without batch_first, attention runs across the rows.
        "crossed(x, x, x)[0]",
        # No trial would hit these values.
        "torch.where((x == 12345).any(), -x, x)",
        "x + (x.sum(0) == 12345)",
    ],
}
# Each keeps the shape of `{}`.
STEPS = [
    *("linear({})", "({} * m)", "({} + 1)", "{}.tanh()", "{}.masked_fill(m == 0, LOW)"),
    "{}.masked_fill(~rare, LOW)",
    *(
        "{}.softmax(1)",
        "{}.softmax(2)",
        "{}.cumsum(1)",
        "{}.cumsum(2)",
        "torch.where(m == 1, {}, 0)",
    ),
    *("(x + {}.sum(1, keepdim=True))", "(x * {}.amax(1, keepdim=True))", "(x + {}[:, :1])"),
    *("{}.transpose(0, 1).reshape(-1, 4).view(L, B, 4).transpose(0, 1)", "(x @ (T @ {}) / 99)"),
    *("{}.mT.reshape(B, L, 4)", "{}.transpose(0, 1).reshape(B, L, 4)", "F.layer_norm({}, [4])"),
    "F.scaled_dot_product_attention(x, x, {}, keys)",
]


def verdicts(runtime, expressions, name="verdicts.py"):
    program = Path(__file__).with_name("programs") / name
    command = [runtime.bin / "python", "-W", "ignore", program, *expressions]
    done = subprocess.run(command, env=runtime.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("expected", VERDICTS)
def test_a_verdict(runtime, expected):
    found = verdicts(runtime, VERDICTS[expected])
    assert {code: each for code, each in found.items() if each[0] != expected} == {}
    assert not any("cannot be followed" in reason for _, reason in found.values())


def test_no_index_leaves_its_table_and_only_those_that_pytorch_refuses_are_declined(runtime):
    lookups = [
        "table[ids]",
        "x[ids]",
        "table[None, :, ids % 2][:, ids]",
        "x[ids, ids % 2]",
        "x.gather(0, ids[:, None])",
        "x.index_select(0, ids)",
        "x.scatter(0, ids[:, None], 1.0)",
        "x.index_add(0, ids[:1], x[:1])",
        "x.index_copy(0, ids[:1], x[:1])",
        "x.index_fill(0, ids, 1.0)",
        "x.index_put((ids,), x[0])",
        "F.embedding(ids, table)",
        "F.embedding_bag(ids[None], table)",
        "F.one_hot(ids, 5)",
    ]
    assert verdicts(runtime, lookups, "lookups.py") == {each: [] for each in lookups}


def test_whatever_is_proven_of_a_random_network_is_true(runtime):
    choose, expressions = random.Random(0), []
    for _ in range(60):
        expressions.append("x")
        for step in choose.choices(STEPS, k=3):
            expressions[-1] = step.format(expressions[-1])
    found = {code: verdict for code, (verdict, _) in verdicts(runtime, expressions).items()}
    assert set(found.values()) == set(VERDICTS), found
