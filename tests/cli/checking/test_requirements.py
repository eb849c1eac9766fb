"""Which requirements `sagedock check` warns of."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagedock.checking.report import Finding
from sagedock.checking.requirements import check_requirements
from support.files import write_tree

INSTALLED = Finding("requirements", "pass", "Installed my-lib 1.0.")


def warnings(folder, files, outcome=INSTALLED):
    found = check_requirements(write_tree(folder, files), outcome)
    return ["index" if "index" in each.detail else "unpinned" for each in found]


@pytest.mark.parametrize(
    ("text", "more", "expected"),
    [
        ("My_Lib", {}, ["unpinned", "index"]),
        ("my-lib[all]>=1  # ==2", {}, ["unpinned", "index"]),
        ("my-lib==1.*", {}, ["unpinned", "index"]),
        ("my-lib ; python_version == '3.12'", {}, ["unpinned", "index"]),
        ("my-lib @ git+https://code.example/lib", {}, ["unpinned", "index"]),
        ("-r more.txt", {"more.txt": "my-lib"}, ["unpinned", "index"]),
        ("my-lib==1.0 \\\n  --hash=sha256:00", {}, ["index"]),
        ("my-lib\n-c pins.txt", {"pins.txt": "my-lib==1.0"}, ["index"]),
        ("my-lib", {"wheels/my_lib-1.0-py3-none-any.whl": ""}, []),
        ("./my_lib", {"my_lib/setup.py": ""}, []),
    ],
)
def test_what_is_unpinned_or_fetched(tmp_path, text, more, expected):
    assert warnings(tmp_path, {"requirements.txt": text, **more}) == expected


def test_what_the_user_asked_for_is_named_before_what_it_needs(tmp_path):
    outcome = Finding("requirements", "pass", "Installed a 1, b 1, c 1, zoo 1.")
    [found] = check_requirements(write_tree(tmp_path, {"requirements.txt": "zoo==1"}), outcome)
    assert "fetches zoo, a, b and 1 more" in found.detail


def test_what_the_image_has_is_not_warned_of(tmp_path):
    outcome = Finding("requirements", "pass", "The image has them all.")
    assert warnings(tmp_path, {"requirements.txt": "torch"}, outcome) == []


@given(text=st.text("ab1-.=<[]@;# \\\n", max_size=30))
def test_any_text_can_be_read(tmp_path_factory, text):
    found = warnings(tmp_path_factory.getbasetemp() / "any", {"requirements.txt": text})
    assert found == ["index"]
