"""Slow imports are made once, before the fork."""

import pytest

from support.endpoints import PUPPET
from support.files import write_tree


def test_many_models_share_the_usual_imports(deploy):
    imported = "[name in sys.modules for name in ('torchvision', 'cv2', 'PIL.Image', 'pandas')]"
    assert deploy(PUPPET).evaluate(imported).json() == [True, True, True, False]


@pytest.mark.slow
def test_a_models_own_module_wins_over_a_preloaded_one(deploy):
    own = {"code/statistics.py": "mean = 'mine'", "code/torchvision/__init__.py": "ops = 'too'"}
    model = deploy({"code/inference.py": f"import statistics, torchvision{PUPPET}", **own})
    assert model.evaluate("[statistics.mean, torchvision.ops]").json() == ["mine", "too"]


@pytest.mark.slow
def test_a_setting_names_others(single, tmp_path):
    write_tree(tmp_path / "site", {"mine.py": "import os; importer = os.getpid()"})
    write_tree(tmp_path / "models/a/model", {"code/inference.py": PUPPET})
    settings = {"SAGEDOCK_PRELOAD": "none, mine", "PYTHONPATH": tmp_path / "site"}
    with single({}, SAGEMAKER_MULTI_MODEL="true", **settings) as endpoint:
        endpoint.ready().load("a").json()
        facts = "[sys.modules['mine'].importer == os.getpid(), 'torchvision' in sys.modules]"
        assert endpoint.evaluate(facts, "a").json() == [False, False]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import absent", "'mine' fails (ModuleNotFoundError: No module named 'absent'). Remove"),
        (
            "import torch; torch.set_num_threads(2); torch.ones(10**6).sum()",
            "Importing 'mine' starts threads",
        ),
    ],
)
def test_a_module_that_cannot_be_preloaded_is_named(single, tmp_path, source, words):
    write_tree(tmp_path / "site", {"mine.py": source})
    with single(PUPPET, SAGEDOCK_PRELOAD="mine", PYTHONPATH=tmp_path / "site") as endpoint:
        assert endpoint.wait() == 1
        assert words in endpoint.log().splitlines()[-1]
