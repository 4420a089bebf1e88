import json
from typing import Literal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from pullwright.model.errors import InvalidAnswer
from pullwright.model.messages import ToolCall
from pullwright.model.structured import parse_arguments


class Edit(BaseModel):
    old: str
    new: str | None
    times: int = 1


class Tool(BaseModel):
    text: str = ""
    note: str | None = None
    paths: list[str] = []
    start_line: int = Field(1, ge=1)
    seconds: float | None = 30
    force: bool = False
    mode: Literal["fast", "slow"] = "fast"
    edit: Edit | None = None
    edits: list[Edit] | None = None


EDIT = {"old": "[1]", "new": "null", "times": 2}


def parse(arguments, shape=Tool):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return parse_arguments(ToolCall(id="1", name="tool", arguments=text), shape)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        *[(empty, {}) for empty in ("", " \n", "{}", "null", '""', "[]", '"{}"')],
        (dict.fromkeys(Tool.model_fields), {}),
        (json.dumps(json.dumps({"text": "a"})), {"text": "a"}),
        ('{"text": "two\nlines"}', {"text": "two\nlines"}),
        ({"paths": '["a", "b"]'}, {"paths": ["a", "b"]}),
        *[({"paths": one}, {"paths": [one]}) for one in ("a.py", "[id].tsx", "2026", "a, b")],
        ({"paths": "", "start_line": "null", "seconds": ""}, {}),
        (
            {"start_line": "12", "seconds": "2", "force": "true"},
            {"start_line": 12, "seconds": 2, "force": True},
        ),
        ({"mode": "SLOW"}, {"mode": "slow"}),
        ({"edit": json.dumps(EDIT)}, {"edit": EDIT}),
        ({"edit": {"old": "a", "times": None}}, {"edit": {"old": "a", "new": None, "times": 1}}),
        *[({"edits": form}, {"edits": [EDIT]}) for form in (EDIT, json.dumps([EDIT]), [json.dumps(EDIT)])],
        ({"text": "a", "thought": "I should write"}, {"text": "a"}),
    ],
)
def test_unambiguous_mistakes_in_arguments_are_coerced(arguments, expected):
    assert parse(arguments) == Tool(**expected)


@pytest.mark.parametrize("text", ['{"a": 1}', "[1, 2]", "12", "null", '"quoted"', "", " spaced "])
def test_a_string_that_holds_json_stays_a_string(text):
    assert parse({"text": text, "note": text, "paths": [text]}) == Tool(text=text, note=text, paths=[text])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ('{"text": "a', "not valid JSON (Unterminated string"),
        ('{"text": "a"}{"text": "b"}', "not valid JSON (Extra data"),
        ('{"seconds": Infinity}', "not valid JSON"),
        ('["a.py"]', "one JSON object"),
        ('"a.py"', "one JSON object"),
        ({"start_line": 0}, "start_line: Input should be greater than or equal to 1"),
        ({"start_line": "ten"}, "start_line: Input should be a valid integer"),
        ({"paths": '["a", "b"'}, "paths: Input should be a valid list"),
        ({"text": {"a": 1}}, "text: Input should be a valid string"),
        ({"mode": "quick"}, "mode: Input should be 'fast' or 'slow'"),
        ({"edits": [{"new": "b"}]}, "edits.0.old: Field required"),
        ({"path": "a.py"}, "there is no `path`; use `paths`"),
        ({"start": 40}, "there is no `start`; use `start_line`"),
    ],
)
def test_the_error_says_what_is_wrong_and_which_parameters_the_tool_takes(arguments, message):
    with pytest.raises(InvalidAnswer, match=r"^Bad arguments for tool: .* It takes: text, note, ") as raised:
        parse(arguments)
    assert message in str(raised.value)


def test_empty_arguments_name_what_is_required():
    with pytest.raises(InvalidAnswer, match="old: Field required"):
        parse("", Edit)


KEYS = st.sampled_from([*Tool.model_fields, *Edit.model_fields])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2) | inner.map(json.dumps)
    ),
    max_leaves=5,
)


@settings(deadline=None, database=None, derandomize=True, suppress_health_check=[HealthCheck.too_slow])
@given(st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_arguments_give_a_value_or_an_explanation(arguments):
    try:
        parsed = parse(arguments)
    except InvalidAnswer as error:
        assert "It takes" in str(error)
    else:
        assert parse(parsed.model_dump_json(exclude_none=True)).text == parsed.text
