"""Tiny wheels, for tests that install something with no index."""

import io
import zipfile


def wheel(folder, name, version, *, module=None, requires=(), text=""):
    """{path: bytes} for `write_tree`. The wheel's one module has a VERSION, then `text`."""
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    files = {
        f"{module or name}/__init__.py": f"VERSION = {version!r}\n{text}",
        f"{stem}.dist-info/METADATA": "\n".join(metadata) + "\n",
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{path},,\n" for path in [*files, record])
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path, data in files.items():
            archive.writestr(zipfile.ZipInfo(path), data)
    return {f"{folder}/{stem}-py3-none-any.whl": content.getvalue()}
