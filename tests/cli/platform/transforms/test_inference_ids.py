"""Each record of an answer gets an id, and is otherwise unchanged."""

import io
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagedock.platform.transforms.capture import add_inference_ids
from sagedock_contract.errors import UserError

RECORDS = st.dictionaries(st.text(max_size=5), st.integers() | st.text(max_size=5), max_size=3)


def identified(answer, content_type="application/json"):
    output, started = io.BytesIO(), datetime(2022, 8, 30, 0, 49, 15, tzinfo=UTC)
    add_inference_ids(io.BytesIO(answer.encode()), content_type, started, output)
    records = [json.loads(line) for line in output.getvalue().splitlines()]
    assert len({each.pop("SageMakerInferenceId") for each in records}) == len(records)
    assert all(each.pop("SageMakerInferenceTime") == "2022-08-30T00:49:15Z" for each in records)
    return records


@given(st.lists(RECORDS, max_size=4))
def test_json_records_keep_their_members(records):
    assert identified("\n".join(map(json.dumps, records)), "application/jsonlines") == records
    for record in records:
        assert identified(json.dumps(record, indent=2)) == [record]


def test_another_value_is_put_in_an_object():
    assert identified("[1, 2]") == [{"SageMakerOutput": [1, 2]}]


@pytest.mark.parametrize(
    ("answer", "content_type", "word"),
    [("{", "application/json", "not JSON"), ('"a', "text/csv", "not CSV"), ("", "a/b", "Accept")],
)
def test_an_answer_that_cannot_take_an_id_fails(answer, content_type, word):
    with pytest.raises(UserError, match=word):
        identified(answer, content_type)
