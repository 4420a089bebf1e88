"""Keys are added to a config without disturbing what a person wrote."""

import pytest
import yaml

from pullwright.config.editor import add_agent_keys
from pullwright.errors import UsageError

VALUES = {
    "setup": "pip install six\npip install '.[a: b]'",
    "test": "pytest # all",
    "env": {"A": "1", "B": "on"},
}
LAYOUTS = {
    "empty": "",
    "only comments": "# mine",
    "other section": "review:\n  drafts: true  # mine\n",
    "no line end": "agent:\n  label: bot # mine",
    "wide indent": "agent:\n    label: bot\n\n# mine\nreview:\n    drafts: true\n",
    "ends with a list": "agent:\n  protected:\n  - a\n  - b  # mine\nexclude: [x]\n",
    "ends with a script": "agent:\n  build: |\n    make  # mine\n    make more\nexclude: [x]\n",
    "ends with an empty key": "agent:\n  label: bot\n  image:\n# mine\nexclude: [x]\n",
    "empty section": "agent:  # mine\nreview:\n  drafts: true\n",
    "null keys": "agent:\n  setup: null  # mine\n  test:\n  label: bot\n",
    "json": '{"review": {"drafts": true}, "agent": {"label": "bot", "test": null}} # mine\n',
    "json without the section": '{"exclude": ["x"]} # mine\n',
    "empty flow section": "agent: {} # mine\n",
    "document start": "---\n# mine\nreview: {drafts: true}\n",
    "windows": "agent:\r\n  label: bot # mine\r\n",
}


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
def test_keys_are_added_and_the_rest_stays(text):
    edited = add_agent_keys(text, VALUES, {"test": "From a\nworkflow"})
    before = yaml.safe_load(text) or {}
    assert yaml.safe_load(edited) == before | {"agent": (before.get("agent") or {}) | VALUES}
    assert edited.count("# mine") == text.count("# mine")
    assert edited.count("\r\n") == (edited.count("\n") if "\r\n" in text else 0)


def test_a_new_file_reads_as_if_typed():
    edited = add_agent_keys("", {"setup": "a\nb", "checks": ["c"]}, {"setup": "From tox.ini"})
    assert edited == "agent:\n  # From tox.ini\n  setup: |-\n    a\n    b\n  checks:\n    - c\n"


def test_a_layout_that_cannot_be_edited_is_refused_with_the_keys_to_add():
    with pytest.raises(UsageError, match=r"(?s)cannot be edited safely.*test: pytest"):
        add_agent_keys("review: &shared\n  enabled: true\nagent: *shared\n", {"test": "pytest"}, {})
