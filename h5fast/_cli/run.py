"""`h5fast run`: a Python program under `install()`, as `python` itself would run it."""

import os
import runpy
import sys
from collections.abc import Sequence

from h5fast._file.install import install

USAGE = "h5fast run (script.py | -m module) [argument ...]"


def run(words: Sequence[str]) -> int:
    """`words` follow `run`. All after the program's name are its own, whatever they look like."""
    is_module = words[:1] == ["-m"]
    name, *arguments = words[is_module:] or [""]
    if name in ("-h", "--help"):
        print(f"usage: {USAGE}\n\nRun a Python program with every h5py.File an h5fast.File.")
        return 0
    if not name or name.startswith("-"):
        print(f"h5fast run: expected {USAGE}", file=sys.stderr)
        return 2
    if not is_module and not os.path.exists(name):
        print(f"h5fast run: {name}: No such file or directory", file=sys.stderr)
        return 2
    sys.argv[:] = [name, *arguments]
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(name))
    install()
    try:
        _run_as_main(name, is_module)
    except Exception as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_globals["__name__"] in (__name__, "runpy"):
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return 1
    return 0


def _run_as_main(name: str, is_module: bool) -> None:
    """In a `__main__` that stays. `runpy`'s public functions put the old one back, so threads and exit handlers
    that outlast the program's last line could pickle none of its objects."""
    main = sys.modules["__main__"] = type(sys)("__main__")
    if not is_module and not os.path.isdir(name):
        with open(name, "rb") as source:
            code = compile(source.read(), os.path.abspath(name), "exec", dont_inherit=True)
        vars(main).update(__file__=code.co_filename, __cached__=None)
        exec(code, vars(main))
        return
    if not is_module:
        sys.path.insert(0, name)
    runpy._run_module_as_main(name if is_module else "__main__", is_module)  # type: ignore[attr-defined]
