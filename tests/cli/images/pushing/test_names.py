import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagedock.images.pushing.names import check_tag, parse_registry, split_host
from sagedock.images.pushing.refusals import explain_refusal
from sagedock_contract.errors import UserError


@pytest.mark.parametrize(
    ("address", "parts"),
    [
        ("localhost", ("localhost", "")),
        ("registry:5000", ("registry:5000", "")),
        ("[::1]:5000/a", ("[::1]:5000", "a")),
        (
            " https://Registry.Example.com/Team/ml-images/\n",
            ("registry.example.com", "team/ml-images"),
        ),
    ],
)
def test_a_registry_is_read_as_people_type_it(address, parts):
    assert parse_registry(address) == parts


@pytest.mark.parametrize(
    "address", ["", "team", "team/images", "-x.example", "a.example/b:tag", "a.example//b", "a. b"]
)
def test_what_is_no_registry_is_refused(address):
    with pytest.raises(UserError, match="is not a registry"):
        parse_registry(address)


def test_a_password_in_an_address_is_not_repeated():
    with pytest.raises(UserError, match="takes no user") as caught:
        parse_registry("https://me:hunter2@registry.example")
    assert "hunter2" not in str(caught.value)


@given(st.text("ab1.:/-_[] A\n", max_size=12))
def test_no_address_leads_to_docker_hub_by_accident(address):
    try:
        host, namespace = parse_registry(address)
    except UserError:
        return
    assert split_host(f"{host}/image") == (host, "image")
    assert parse_registry(f"{host}/{namespace}") == (host, namespace)


@pytest.mark.parametrize("tag", ["", "-x", ".x", "a/b", "a:b", "é", "a\n", "x" * 129])
def test_a_bad_tag_is_refused(tag):
    with pytest.raises(UserError, match="cannot be a tag"):
        check_tag(tag)


@pytest.mark.parametrize(
    ("output", "fix"),
    [
        ("EOF\n", "ECR also hangs up when a permission is missing"),
        ("denied: requested access to the resource is denied", "lacks a permission"),
        ("Put http://a.example/v2/immutable/denied: connection reset", "Check the registry"),
    ],
)
def test_a_refusal_keeps_dockers_words_and_gets_its_fix(output, fix):
    message = explain_refusal("a.example/b:c", output)
    assert output.strip() in message
    assert fix in message
