import contextlib
import encodings.aliases

from hypothesis import given
from hypothesis import strategies as st

from sagedock_contract.media_types import CSV, JSON, NPY
from sagedock_serving.errors import HttpError
from sagedock_serving.negotiation import acceptable, decode_text, parse
from support.fuzzing import pieces

WORDS = pieces(*'/*;=,"\\ \t\xe9\x85', "a/b", "*/*", CSV, ";q=", "0", ".5", "nan", ";charset=", "Q")
HEADERS = (
    st.text()
    | WORDS
    | WORDS.map("a/b;".__add__)
    | st.builds(
        lambda word, count: "a/b" + word * count, WORDS | st.just(";c=d"), st.integers(0, 300)
    )
)
CHARSETS = sorted({*encodings.aliases.aliases, *encodings.aliases.aliases.values()})


@given(HEADERS)
def test_a_type_parses_to_itself_or_is_refused(header):
    try:
        media = parse(header)
    except HttpError as error:
        refusal = error.status, error.message.isprintable()
    else:
        assert parse(str(media)) == media
        return
    assert refusal == (415, True)


@given(HEADERS)
def test_whatever_is_ranked_is_ranked_first_when_asked_for_alone(header):
    ranked = ()
    with contextlib.suppress(HttpError):
        ranked = acceptable(header, JSON)
    for candidate in ranked:
        assert "*" in candidate or acceptable(candidate, JSON)[0] == candidate


@given(
    st.dictionaries(
        st.sampled_from([JSON, CSV, NPY, "application/*", "text/*", "*/*"]),
        st.sampled_from([0, 0.1, 0.5, 1]),
        min_size=1,
    )
)
def test_each_type_is_ranked_by_the_closest_range_that_covers_it(ranges):
    def weight(name):
        return ranges.get(name, ranges.get(f"{name.split('/')[0]}/*", ranges.get("*/*", 0)))

    ranked = ()
    with contextlib.suppress(HttpError):
        ranked = acceptable(", ".join(f"{name};q={q}" for name, q in ranges.items()), JSON)
    weights = [weight(name) for name in ranked if "*" not in name]
    assert weights == sorted(filter(None, map(weight, (JSON, CSV, NPY))), reverse=True)


@given(st.binary(), st.sampled_from(CHARSETS) | st.text("utf-_8.16 \0\xe9", max_size=8))
def test_any_charset_gives_its_text_or_a_client_error(body, charset):
    try:
        text = decode_text(body, parse(f'{CSV}; charset="{charset}"'))
    except HttpError as error:
        refusal = error.status, error.message.isprintable()
    else:
        assert not charset or text == body.decode(charset).removeprefix("\ufeff")
        return
    assert refusal in ((400, True), (415, True))
