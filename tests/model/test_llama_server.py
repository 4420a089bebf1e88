"""The commands against llama.cpp's real server and a model that is far too weak: see docs/models.md.

What the model says is left to chance, so each test asserts what must hold whatever it says.
"""

import json
import os
import re
import shutil
from contextlib import ExitStack, suppress

import pytest

from pullwright.model.errors import AnswerTruncated
from pullwright.model.messages import ToolSpec, UserMessage
from pullwright.review.llm.schemas import (
    ConfirmationResponse,
    FixCheckResponse,
    FollowUpReviewResponse,
    QuestionResponse,
    RefutationResponse,
    ReproductionResponse,
    ReviewResponse,
    SummaryResponse,
    ThreadResponse,
)
from tests.support.calculator import FILES, FIXED
from tests.support.cli import pullwright
from tests.support.llama import llama_server
from tests.support.model_server import request_kind, text_of, tools_of
from tests.support.needs import ROOT, need_program
from tests.support.repos import git, make_repo, write

GGUF = os.environ.get("LLAMA_GGUF")
PATIENCE = 3600
pytestmark = [
    pytest.mark.skipif(not GGUF, reason="set LLAMA_GGUF to try a real model server: see docs/models.md"),
    pytest.mark.timeout(PATIENCE),
]
# With SmolLM2's own template the server drops the functions unread.
WITH_FUNCTIONS = ("--chat-template-file", ROOT / "tests/support/llama_functions.jinja")
STEPS = 4
SHAPES = (
    ReviewResponse,
    FollowUpReviewResponse,
    SummaryResponse,
    RefutationResponse,
    FixCheckResponse,
    ReproductionResponse,
    ConfirmationResponse,
    QuestionResponse,
    ThreadResponse,
)


@pytest.fixture
def start(tmp_path):
    program = shutil.which("llama-server")
    assert program, "LLAMA_GGUF is set, but llama-server is not on PATH: see docs/models.md"
    with ExitStack() as stack:
        yield lambda window, *options: stack.enter_context(
            llama_server(program, GGUF, tmp_path, "--ctx-size", window, "--seed", 1, *options)
        )


def run(relay, *arguments, window=None):
    """Gives the exit status and the JSON. Without `window`, Pullwright is not told how small it is."""
    env = {
        "OPENAI_BASE_URL": relay.url,
        "PULLWRIGHT_MODEL": "small",
        "PULLWRIGHT_MODEL_OUTPUT": "400",
        "PULLWRIGHT_MODEL_TIMEOUT": str(PATIENCE),
    }
    env |= {"PULLWRIGHT_MODEL_CONTEXT": str(window)} if window else {}
    done = pullwright(*arguments, "--format", "json", env=env)
    print(done.stderr, done.stdout)
    return done.returncode, json.loads(done.stdout)


def assert_accepted(exchanges, window):
    """Each was answered, and by the server's own count left room for the longest answer asked for."""
    assert exchanges
    for each in exchanges:
        assert each.status == 200, each.reply
        assert each.reply["usage"]["prompt_tokens"] + each.request["max_tokens"] <= window


def answer_of(exchange):
    return exchange.reply["choices"][0]["message"]


def is_whole(exchange):
    return exchange.status == 200 and exchange.reply["choices"][0]["finish_reason"] != "length"


def test_doctor_reports_that_the_model_makes_no_tool_calls(start):
    relay = start(4096)
    status, report = run(relay, "doctor", "model", window=4096)
    checks = {check["name"]: check["status"] for check in report["checks"]}
    assert_accepted(relay.exchanges, 4096)
    assert checks["Structured output"] in ("ok", "warning")
    assert (status, checks["Function call"]) == (1, "failed")


async def test_each_review_schema_is_accepted_as_a_response_format_and_as_a_tool(start, connect, usage):
    relay = start(4096, *WITH_FUNCTIONS)
    relay.added = {"max_tokens": 1}  # the server compiles a schema before it starts to answer
    model, question = await connect(relay.url, context=4096), [UserMessage(text="Answer.")]
    for shape in SHAPES:
        with suppress(AnswerTruncated):
            await model.structured(question, shape, usage)
        with suppress(AnswerTruncated):
            await model.chat(question, [ToolSpec("submit", "Give your answer.", shape)], usage)
    assert_accepted(relay.exchanges, 4096)
    requests = [each.request for each in relay.exchanges]
    assert len(requests) == 2 * len(SHAPES)

    # To show that it reads them.
    as_format, as_function = requests[:2]
    as_format["response_format"]["json_schema"]["schema"]["properties"]["odd"] = {"type": "colour"}
    as_function["tools"][0]["function"]["parameters"]["properties"]["odd"] = {"type": "colour"}
    for broken in as_format, as_function:
        assert relay.upstream.post("/v1/chat/completions", json=broken | relay.added).is_error


def review(relay, folder, files, window=None):
    """Checks the result against what the server really answered."""
    write(make_repo(folder, FILES | {"calc.py": FIXED}), files)
    status, result = run(relay, "review", "--repo", folder, window=window)
    answered = [each for each in relay.exchanges if is_whole(each) and request_kind(each.request) == "review"]
    shown = "\n".join(text_of(each.request) for each in answered)
    unread = {path for path, text in files.items() if any(line not in shown for line in text.splitlines())}
    skipped = {each["path"] for each in result["skipped"]}
    assert unread <= skipped
    assert (status, result["status"] == "complete") == ((3, False) if skipped else (0, True))
    assert answered or result["status"] == "failed"
    for finding in result["findings"]:
        assert 1 <= finding["line"] <= len((folder / finding["path"]).read_text().splitlines())
    counts = [each.reply["usage"] for each in relay.exchanges if each.status == 200]
    assert result["usage"]["input_tokens"] == sum(count["prompt_tokens"] for count in counts)
    return result


def test_a_small_review_matches_what_the_server_answered(start, tmp_path):
    relay = start(4096)
    review(relay, tmp_path / "clone", {"calc.py": FILES["calc.py"]}, window=4096)
    assert_accepted(relay.exchanges, 4096)
    assert relay.exchanges[0].request["response_format"]["json_schema"]["strict"]


def test_a_review_with_the_default_window_offers_tools(start, tmp_path):
    relay = start(8192, *WITH_FUNCTIONS)
    review(relay, tmp_path / "clone", {"calc.py": FILES["calc.py"]})
    assert_accepted(relay.exchanges, 8192)
    assert {"read_file", "submit_review"} <= tools_of(relay.exchanges[0].request).keys()


def test_a_review_learns_that_the_window_is_too_small(start, tmp_path):
    relay = start(1024, *WITH_FUNCTIONS)
    result = review(relay, tmp_path / "clone", {"calc.py": FILES["calc.py"]})
    assert [each.reply["error"]["type"] for each in relay.exchanges] == ["exceed_context_size_error"]
    assert re.search(r"1024.*PULLWRIGHT_MODEL_CONTEXT", result["causes"][0])


def test_a_diff_larger_than_the_shared_window_is_reviewed(start, tmp_path):
    relay = start(4096, "--parallel", 4, "--kv-unified")  # as it starts by default
    relay.added = {"max_tokens": 16}  # it rambles on over such files, and each try would take a minute
    # A digit is a token, so few lines will do.
    files = {f"{name}.py": "".join(f"{name}{n} = {n}{7**53}\n" for n in range(21)) for name in "abcd"}
    counted = relay.upstream.post("/tokenize", json={"content": "".join(files.values())})
    assert len(counted.json()["tokens"]) > 4096
    assert review(relay, tmp_path / "clone", files, window=4096)["status"] != "complete"
    crowded = [each for each in relay.exchanges if "Context size has been exceeded" in str(each.reply)]
    assert_accepted([each for each in relay.exchanges if each not in crowded], 4096)
    answered = [each.request for each in relay.exchanges if each.status == 200]
    assert crowded
    assert all(each.request in answered for each in crowded)


def solve(relay, folder, window=None):
    """Checks that a branch is left only for a change that works, and that nothing else is touched."""
    need_program("bwrap", "bubblewrap")
    config = ".github/pullwright.yml"
    make_repo(folder, FILES | {config: f"{FILES[config]}  max_steps: {STEPS}\n"})
    status, result = run(relay, "solve", "add(2, 3) gives -1, not 5", "--repo", folder, window=window)
    branches = git(folder, "for-each-ref", "--format=%(refname:short)").split()
    assert git(folder, "status", "--porcelain", "--branch") == "## main"
    assert len(relay.exchanges) <= STEPS + 1
    if result["status"] == "solved":
        assert (status, branches) == (0, [result["branch"], "main"])
        git(folder, "switch", result["branch"])
        write(folder, {"test_calc.py": FILES["test_calc.py"]})
        assert pullwright("sandbox", "--test", "--repo", folder).returncode == 0
    else:
        assert (branches, result["branch"]) == (["main"], None)
        assert result["reason"]
        assert status == (3 if result["cut_short"] else 1)
    return result


def test_the_agent_learns_that_the_window_is_too_small(start, tmp_path):
    relay = start(4096, *WITH_FUNCTIONS)
    result = solve(relay, tmp_path / "clone")
    assert [each.reply["error"]["type"] for each in relay.exchanges] == ["exceed_context_size_error"]
    assert re.search(r"4096.*PULLWRIGHT_MODEL_CONTEXT", result["reason"])


def test_solve_ends_cleanly_when_the_model_makes_no_tool_calls(start, tmp_path):
    relay = start(8192)
    result = solve(relay, tmp_path / "clone", window=8192)
    assert_accepted(relay.exchanges, 8192)
    assert (result["status"], len(relay.exchanges)) == ("failed", 3)


def test_solve_ends_cleanly_when_tool_calls_are_forced(start, tmp_path):
    relay = start(8192, *WITH_FUNCTIONS)
    # Left alone it never starts a call. Once it has, the server holds it to our schemas.
    relay.opening = "<tool_call>"
    relay.added = {"tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 100}
    solve(relay, tmp_path / "clone", window=8192)
    assert_accepted(relay.exchanges, 8192)
    calls = [call for each in relay.exchanges for call in answer_of(each).get("tool_calls", [])]
    assert any(message["role"] == "tool" for message in relay.exchanges[-1].request["messages"])
    assert {call["function"]["name"] for call in calls} <= tools_of(relay.exchanges[0].request).keys()
