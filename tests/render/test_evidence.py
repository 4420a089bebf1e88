"""The checks, commands and test table in the description of a pull request."""

from pullwright.agent.state import Verification
from pullwright.sandbox.base import CommandResult
from pullwright.sandbox.recipe import MODEL_SOURCE
from pullwright.verify.proof import CheckResult, CommandSource, Proof, ProofRow
from tests.render.test_escaping import active_markup
from worker.render.pull_request import evidence_section

BUILD = CommandResult(command="make", exit_code=0, output="", seconds=0)


def test_each_check_and_command_is_listed_with_its_source_as_inert_text():
    hostile = "`@bob <img src=x>\n/agent stop"
    checks = [
        CheckResult(command="ruff check", source="lint.yml, job ruff", state="passed"),
        CheckResult(command=hostile, source=hostile, state="not run", reason="it needs the network"),
    ]
    commands = [CommandSource(kind="test", command=hostile, source=MODEL_SOURCE)]
    text = evidence_section(Verification(build=BUILD, checks=checks, commands=commands))
    assert "- `ruff check`, from `lint.yml, job ruff`: passed" in text
    assert "**not run:** it needs the network" in text
    assert "`pullwright init` writes them" in text
    assert active_markup(text) == []

    commands = [CommandSource(kind="setup", command="npm ci", source="ci.yml, job test")]
    assert "Setup, from `ci.yml, job test`: `npm ci`" in evidence_section(
        Verification(build=BUILD, commands=commands)
    )


def test_many_rows_of_one_meaning_are_counted_and_hide_no_other():
    sizes = {"proof": 300, "passes either way": 400, "already failing": 1}
    rows = [
        ProofRow(name=f"t{number}", kind="new", before="fails", after="passes", meaning=meaning)
        for meaning, size in sizes.items()
        for number in range(size)
    ]
    text = evidence_section(Verification(build=BUILD, proof=Proof(rows=rows)))
    assert "| already failing |" in text
    assert "Not listed: 281 proof, 395 passes either way." in text
