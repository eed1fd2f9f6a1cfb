"""python -m tensorexpr.compat (script.py | -m module) [args]"""

from __future__ import annotations

import os
import runpy
import sys

from . import install

USAGE = """\
usage: python -m tensorexpr.compat script.py [args]
       python -m tensorexpr.compat -m module [args]

Runs a script or a module with `tvm` and `topi` standing for tensorexpr."""


def main(argv: list[str]) -> int:
    if argv[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return 0
    if argv in ([], ["-m"]):
        print(USAGE, file=sys.stderr)
        return 2
    install()
    if argv[0] == "-m":
        module, *arguments = argv[1:]
        plugin = ["-p", "tvm.testing.plugin"] if module == "pytest" else []
        sys.argv = [module, *plugin, *arguments]
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    elif os.path.exists(argv[0]):
        sys.argv = argv
        sys.path.insert(0, os.path.dirname(os.path.realpath(argv[0])))
        runpy.run_path(argv[0], run_name="__main__")
    else:
        print(f"tensorexpr.compat: there is no file {argv[0]}.\n{USAGE}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
