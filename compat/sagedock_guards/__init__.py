"""Safe defaults for libraries, applied when a program imports them.

sagedock.pth imports this in every Python process of an image, so it imports nothing itself. Unlike
a patch, it also covers the version of a library that a requirements file installs.
"""

import sys

TYPE_CHECKING = False  # importing `typing` would slow every start
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# A library's module, and the module here whose `guard` is given it.
_GUARDS = {
    "accelerate.state": "transformers_trainer",
    "sagemaker_inference.decoder": "npy_requests",
    "sagemaker_training.encoders": "npy_requests",
    "sklearn.base": "sklearn_pickles",
    "sklearn.neighbors": "older_estimators",
    "sklearn.preprocessing": "older_estimators",
    "torch.serialization": "torch_pickles",
    "torch.utils.data._utils.worker": "torch_loaders",
    "transformers.trainer": "transformers_trainer",
    "transformers.training_args": "transformers_trainer",
    "xgboost.core": "xgboost_models",
    "xgboost.sklearn": "xgboost_models",
}


class _Finder:
    @classmethod
    def find_spec(cls, name: str, path: "Any", target: "Any" = None) -> "ModuleSpec | None":
        if name == "pyarrow.lib":
            from sagedock_guards import cxx_library

            cxx_library.load_pythons_own()
        if name not in _GUARDS:
            return None
        for finder in sys.meta_path[sys.meta_path.index(cls) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """A module's own loader, followed by its guard."""

    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        from importlib import import_module

        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        import_module(f"{__name__}.{_GUARDS[module.__name__]}").guard(module)


sys.meta_path.insert(0, _Finder)
