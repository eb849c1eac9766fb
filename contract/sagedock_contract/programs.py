"""Commands that run our own modules in an image."""

# Like `python -P -m`, which Python 3.10 lacks. `-I` would also ignore the user's PYTHON* variables.
_RUN_MODULE = (
    "import sys; sys.path[:] = filter(None, sys.path); import runpy; "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)


def module_command(module: str, python: str = "python") -> list[str]:
    """Runs a module so that no file in the working folder can take the place of an import."""
    return [python, "-c", _RUN_MODULE, module]
