import pytest

from pullwright.code.file_kinds import is_documentation
from pullwright.verify.changes import is_code


@pytest.mark.parametrize("path", ["README", "lib/LICENSE-MIT", "AUTHORS.txt", "guide/Intro.MD", "NEWS.rst"])
def test_prose_and_notices_are_documentation(path):
    assert (is_documentation(path), is_code(path)) == (True, False)


@pytest.mark.parametrize("path", ["LICENSE_check.py", "AUTHORS/list.go", "a.md/run.sh", "licenses.json"])
def test_code_named_like_a_notice_is_not_documentation(path):
    assert (is_documentation(path), is_code(path)) == (False, True)
