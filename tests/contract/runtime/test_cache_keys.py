from sagedock_contract.runtime import cache_keys, venvs
from support.files import write_tree


def test_the_key_follows_the_images_packages_and_nothing_else_in_it(tmp_path, monkeypatch):
    monkeypatch.setattr(venvs, "IMAGE", tmp_path)

    def key_after(files):
        write_tree(venvs.site_packages(tmp_path), files)
        return cache_keys.python_packages()

    first = key_after({"a-1.dist-info/RECORD": "a.py,sha256=1,9"})
    assert key_after({"__pycache__/a.pyc": "compiled later"}) == first
    rebuilt = key_after({"a-1.dist-info/RECORD": "a.py,sha256=2,9"})
    assert len({first, rebuilt, key_after({"b-1.dist-info/METADATA": ""})}) == 3
