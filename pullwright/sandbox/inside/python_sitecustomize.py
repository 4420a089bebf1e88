"""Loads `pullwright_testing` in a Python outside our venv, and then any `sitecustomize` that this hides."""

import sys


def main() -> None:
    __import__("pullwright_testing")
    folder = __file__.rpartition("/")[0]
    others = [each for each in sys.path if each != folder]
    if any(finder.find_spec("sitecustomize", others) for finder in sys.meta_path if is_path_finder(finder)):
        before, sys.path[:] = list(sys.path), others
        del sys.modules["sitecustomize"]
        try:
            __import__("sitecustomize")
        finally:
            sys.path.insert(before.index(folder), folder)


def is_path_finder(finder: object) -> bool:
    return getattr(finder, "__name__", "") == "PathFinder"


main()
