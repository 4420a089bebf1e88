"""Questions about a change, and replies to its findings."""

import pytest

from pullwright.code.settings import IndexSettings
from pullwright.config import RepoConfig
from pullwright.model.client import Model
from pullwright.model.errors import ModelError
from pullwright.model.settings import ModelSettings
from pullwright.review.inputs import PriorFinding, ReviewOptions
from pullwright.review.questions import ask
from tests.review.support import change_of, numbered, prompts
from tests.support.calculator import fake_token
from tests.support.model_server import call, no_credit, results_of, say

FINDING = PriorFinding("1", "a.py", 40, "It may be None", "Then it crashes.")
HEAD = {"a.py": numbered(60).replace("= 40", "= load()"), "data/b.py": "customer = 1\n"}


@pytest.fixture
def ask_about_change(tmp_path, server):
    async def ask_about_change(question, head=HEAD, index=None, context=128_000, **about):
        change = await change_of(
            tmp_path, {"a.py": numbered(60), "io.py": "def load():\n    return 7\n"}, head
        )
        async with Model(ModelSettings("scripted", server.url, context=context)) as model:
            return await ask(
                question, change, RepoConfig(exclude=["data/**"]), model, ReviewOptions(index), **about
            )

    return ask_about_change


async def test_a_question_is_answered_from_the_diff_and_tool_calls(ask_about_change, server, tmp_path):
    token = fake_token()
    server.script(call("find_symbol", name="load"), call("submit_reply", answer=f"Seven, not {token}."))
    reply = await ask_about_change(f"What is loaded with {token}?", index=IndexSettings(tmp_path / "index"))
    assert (reply.text, reply.dismisses, reply.usage.calls) == ("Seven, not [masked].", False, 2)
    assert "40 +value_40 = load()" in prompts(server)
    assert "return 7" in results_of(server.requests[1])[0]
    assert not any(hidden in prompts(server) for hidden in (token, "customer", "data/b.py"))


async def test_an_explanation_becomes_a_short_note(ask_about_change, server):
    server.script(
        say({"answer": "You are right.", "dismisses": True, "note": "load() never\ngives None. " * 50})
    )
    reply = await ask_about_change("Wrong: it never does.", finding=FINDING, thread=[("ann", "Is that so?")])
    assert (reply.dismisses, len(reply.note)) == (True, 300)
    assert reply.note.startswith("load() never gives None.")
    assert all(text in prompts(server) for text in ("ann: Is that so?", "It may be None", "20  value_20"))


@pytest.mark.parametrize(
    "more", [{}, {"dismisses": False, "note": "A stray note."}, {"dismisses": True, "note": "N/A"}]
)
async def test_there_is_no_note_without_a_dismissal_and_a_reason(ask_about_change, server, more):
    server.script(say({"answer": "It can be."} | more))
    assert (await ask_about_change("Why?", finding=FINDING)).note is None


@pytest.mark.parametrize("with_index", [True, False])
async def test_a_model_that_writes_only_prose_still_answers(ask_about_change, server, tmp_path, with_index):
    server.respond = lambda _: say("It loads a value.")
    reply = await ask_about_change(
        "Why?", index=IndexSettings(tmp_path / "index") if with_index else None, finding=FINDING
    )
    assert (reply.text, reply.dismisses, reply.note) == ("It loads a value.", False, None)


@pytest.mark.parametrize("reply", [no_credit(), say({"answer": " "}), say({"findings": []})])
async def test_a_failed_or_empty_answer_raises(ask_about_change, server, reply):
    server.respond = lambda _: reply
    with pytest.raises(ModelError):
        await ask_about_change("Why?")


async def test_in_a_small_window_the_file_asked_about_comes_first(ask_about_change, server):
    server.script(say({"answer": "It sets values."}))
    head = {f"{name}.py": numbered(150, name) for name in ("b", "c", "d", "zebra")}
    await ask_about_change("What is zebra.py for? " + "Please. " * 9000, head, context=8000)
    assert "150 +zebra_150" in prompts(server)
    assert "d.py (added)" in prompts(server)
    assert "d_150" not in prompts(server)
