"""Records and answers stay aligned wherever requests are cut.

The real pipeline runs against `serve`'s real codecs. Only the HTTP between them is left out.
"""

import asyncio
import contextlib
import csv
import io
import json
import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sagedock import terminal
from sagedock.platform.transforms import requests
from sagedock.platform.transforms.inputs import find_inputs
from sagedock.platform.transforms.jsonpath import NoMatch, compile_path
from sagedock.platform.transforms.outputs import open_destination
from sagedock.platform.transforms.pipeline import Pipeline
from sagedock.platform.transforms.progress import TransformProgress
from sagedock.platform.transforms.sender import Answer
from sagedock.platform.transforms.settings import ExecutionParameters, TransformJob
from sagedock.storage.s3 import users_storage
from sagedock_contract.errors import UserError
from sagedock_contract.tables import LAYOUT_HEADER
from sagedock_serving import codecs
from sagedock_serving.errors import HttpError


class Doubler:
    container_ended = False

    async def send(self, body, headers, label):
        body = body if isinstance(body, bytes) else body.read_bytes()
        try:
            rows = codecs.decode(body, headers["Content-Type"], headers.get(LAYOUT_HEADER))
        except HttpError as error:
            raise UserError(error.message) from None
        kind, answer = headers.get("Accept", "text/csv"), io.BytesIO()
        answer.write(codecs.encode(rows * 2, kind))
        return Answer(answer, kind)

    async def send_once(self, body, headers):
        with contextlib.suppress(UserError):
            return await self.send(body, headers, "")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alignment")

    def run(name, text, payload=1000, single_record=False, **options):
        """The output, or the failure. `payload` is in bytes."""
        (folder / name).write_bytes(text.encode())
        job, progress = (
            TransformJob("", folder / name, folder / "out", **options),
            TransformProgress(1),
        )
        destination = open_destination(str(job.output), folder, users_storage())
        parameters = ExecutionParameters(single_record, payload, concurrency=2)
        with pytest.MonkeyPatch.context() as patch, terminal.printing():
            patch.setattr(requests, "MIB", 1)
            pipeline = Pipeline(job, parameters, Doubler(), destination, folder, progress)
            asyncio.run(pipeline.run(find_inputs(job, users_storage())))
        return progress.result.failures.get(name) or (folder / f"out/{name}.out").read_text()

    return run


VALUES = st.integers(3, 99) | st.none()
ROWS = st.lists(st.tuples(st.integers(3, 99), VALUES, VALUES), min_size=1, max_size=12)
CUTS = {"payload": st.integers(20, 80), "single_record": st.booleans()}
STYLE = {
    "header": st.booleans(),
    "separator": st.sampled_from(",;\t"),
    "ending": st.sampled_from(["\n", "\r\n", "\n\n"]),
}


def cells(row):
    return ["" if value is None else str(value) for value in row]


def doubled(row):
    return [str(math.nan if value is None else value * 2.0) for value in row]


@settings(max_examples=200)
@given(rows=ROWS, **CUTS, **STYLE)
def test_each_row_gets_its_own_answer(run, rows, payload, single_record, header, separator, ending):
    table = [["a", "b", "c"]] * header + [*map(cells, rows), cells([3, 4, 5])]
    text = "".join(separator.join(row) + ending for row in table)
    expected = [*map(doubled, rows), doubled([3, 4, 5])]
    assert list(csv.reader(run("a.csv", text, payload, single_record).splitlines())) == expected


@settings(max_examples=200)
@given(
    rows=ROWS,
    bad=st.sampled_from([["", "", ""], ["ERR"] * 3, ["x", "y", "z"], ["#DIV/0!", "#REF!", "#N/A"]]),
    place=st.integers(1, 12),
    **CUTS,
    **STYLE,
)
def test_a_bad_row_is_named_by_its_line_in_the_file(
    run, rows, bad, place, payload, single_record, header, separator, ending
):
    table = list(map(cells, rows))
    table.insert(place := min(place, len(rows)), bad)
    text = "".join(separator.join(row) + ending for row in [["a", "b", "c"]] * header + table)
    line = (place + header) * ending.count("\n") + 1
    assert re.search(rf"CSV line {line}\b", run("a.csv", text, payload, single_record))


@given(rows=ROWS, ids=st.lists(st.text('a0,"\n é', max_size=3), min_size=12), **CUTS)
def test_an_id_passes_the_model_by_and_lands_beside_its_answer(
    run, rows, ids, payload, single_record
):
    text = io.StringIO()
    table = [
        ["id", "a", "b", "c"],
        *([name, *cells(row)] for name, row in zip(ids, rows, strict=False)),
    ]
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(table)
    options = {"input_filter": "$[1:]", "join_source": "input", "output_filter": "$[0,-3,-1]"}
    output = run("a.csv", text.getvalue(), payload + 10, single_record, **options)
    expected = [[name, *doubled(row)[::2]] for name, row in zip(ids, rows, strict=False)]
    assert list(csv.reader(io.StringIO(output))) == expected


@given(rows=st.lists(st.tuples(st.integers(3, 99), st.integers(3, 99)), min_size=2), **CUTS)
@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_each_line_of_json_gets_its_own_answer(run, name, rows, payload, single_record):
    text = "".join(f"{list(row)}\r\n" for row in rows) + "\n"
    # One at a time, each line of a .json file is a whole request, as on SageMaker.
    single_record &= name == "a.jsonl"
    output = run(name, text, payload - 10, single_record, split="line", accept="text/csv")
    assert list(csv.reader(output.splitlines())) == list(map(doubled, rows))


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("a,3,4,,\nb,5,6,,", "a,nan\nb,nan\n"),
        ("id,x,y,\na,3,,\nb,5,6,", "a,nan\nb,12.0\n"),
        ("a;1,5;2\nb;3,25;4", "both ',' and ';'"),
        ('"a;",3\n"b;",4', "a;,6.0\nb;,8.0\n"),
        (",0,1\n0,3,4", "`header='present'`"),
        ("id,0,1\na,3,4", "`header='present'`"),
    ],
)
def test_a_filter_shifts_no_row_or_column(run, text, outcome):
    options = {"input_filter": "$[1:]", "join_source": "input", "output_filter": "$[0,-1]"}
    assert outcome in run("a.csv", text, **options)


def test_json_records_gain_their_answer_as_on_sagemaker(run):
    text = '{"id": 12345678901234567890, "x": [1]}\n\n{"id": "é", "x": [2]}'
    options = {"input_filter": "$.x", "join_source": "input"}
    kept = run("a.jsonl", text, output_filter="$['id','SageMakerOutput']", **options)
    assert list(map(json.loads, kept.splitlines())) == [
        {"id": 12345678901234567890, "SageMakerOutput": [2]},
        {"id": "é", "SageMakerOutput": [4]},
    ]
    whole = run("a.json", "[\n [1]\n]", join_source="input")
    assert json.loads(whole) == {"SageMakerInput": [[1]], "SageMakerOutput": [[2]]}
    assert run("a.jsonl", "[1, 2]", output_filter="$[1]") == "4.0\n"
    assert "Line 3 has no 'x'" in run("a.jsonl", '{"x": [1]}\n\n{"y": [2]}', **options)
    assert "Line 1 has SageMakerOutput" in run("a.jsonl", '{"SageMakerOutput": 1}', **options)
    assert "Line 2 is not JSON" in run("a.jsonl", '{"x": [1]}\n{x}', **options)


def test_the_header_option_settles_a_doubt(run, capsys):
    text = "0,1,2\n3,4,5\n"
    assert "`header='present'`" in run("a.csv", text, join_source="input")
    assert run("a.csv", text, header="present") == "6.0,8.0,10.0\n"
    assert run("a.csv", text, header="absent") == "0.0,2.0,4.0\n6.0,8.0,10.0\n"
    assert run("a.csv", "a,b,\n1,2,\n", split="none") == "2.0,4.0\n"
    assert "a.csv: line 1 is a header" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "header", "refused"),
    [
        ("id,review\na1,Dull\n", None, True),
        ("text\nDull\n", None, True),
        ("\ufeffFirst Name;Último\r\n\r\nAl Bo;Cy\r\n", None, True),
        ("review text\nIt was very dull indeed\n", None, True),
        (",text\n0,Dull\n", None, True),
        ("id,review\na1,Dull\n", "absent", False),
        ("a1,Dull\na22,Fine\n", None, False),
        ("red,small\nblue,large\nred,large\n", None, False),
        ("good film\nbad film\n", None, False),
        ("It was dull.\nFine\n", None, False),
        ("Dull\n", None, False),
        (",,\n1,2,3\n", None, False),
        (" , \n1,2\n", None, False),
    ],
)
def test_a_first_row_that_may_head_rows_of_text_is_not_scored(run, text, header, refused):
    assert ("may be a header" in run("a.csv", text, header=header)) == refused


def test_a_long_cell_passes_and_the_callers_limit_stays(run):
    limit = csv.field_size_limit()
    text = f"{'1' * limit}x,3\n"
    options = {"input_filter": "$[1:]", "join_source": "input"}
    assert run("a.csv", text, 2 * limit, **options) == f"{text[:-1]},6.0\n"
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("path", "selected"),
    [
        ("$.row[1:]", [1, 2, 3]),
        ("$.row[1:2]", [1, 2]),
        ("$.row[:-2]", [0, 1, 2]),
        ("$.row[0, -1]", [0, 3]),
        ("$['row'][2]", 2),
        ("$.box.*", [{"n": 1}, {"n": 2}]),
        ("$.box[*].n", [1, 2]),
        ("$.box.['a','b c']", {"a": {"n": 1}, "b c": {"n": 2}}),
    ],
)
def test_filters(path, selected):
    record = {"row": [0, 1, 2, 3], "box": {"a": {"n": 1}, "b c": {"n": 2}}}
    assert compile_path(path)(record) == selected


@given(st.text("$.[]*:,'a-01 ", max_size=12).map("$".__add__))
def test_any_filter_selects_or_says_why_not(path):
    try:
        selected = compile_path(path)({"a": [[0], [1]]})
    except (UserError, NoMatch) as error:
        selected = str(error)
    assert selected not in ("", [])
