"""Which earlier failures count against a later tree."""

import pytest

from pullwright.verify.proof import FailureHistory, code_digest


@pytest.mark.parametrize(
    ("edit", "same"),
    [
        ({"a.py": ("", "# why\nif a:\n\n  b( )  # so\nc()\n")}, True),
        ({"README.md": ("", "More.")}, True),
        ({"b.py": ("x = 1", "x = 1  # one")}, True),
        ({"a.py": ("", "if a:\n    b()\n    c()\n")}, False),
        ({"data.txt": ("", " ")}, False),
    ],
)
def test_a_flaky_failure_is_remembered_across_an_edit_that_changes_no_code(edit, same):
    texts, history = {"a.py": ("", "if a:\n    b()\nc()\n")}, FailureHistory()
    history.record(".", "one", code_digest(texts), failed=["steady", "flaky"], intermittent=["flaky"])
    assert history.failures(".", "one", code_digest(texts)) == {"steady", "flaky"}
    assert history.failures(".", "two", code_digest(texts | edit)) == ({"flaky"} if same else set())
    assert history.suspects(".", code_digest(texts | edit)) == {"steady": same, "flaky": True}
