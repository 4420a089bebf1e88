"""Renders the description of the agent's pull requests, and the test evidence in it."""

from collections.abc import Iterator

from pullwright.agent.description import Description, DescriptionPart, fill_template
from pullwright.agent.report import AgentReport
from pullwright.agent.state import Verification
from pullwright.markdown_escape import code
from pullwright.sandbox.recipe import CONFIG_SOURCE, CONVENTION_SOURCE, MODEL_SOURCE
from pullwright.text import count, shorten
from pullwright.verify.proof import CheckResult, CommandSource, ProjectResult, Proof, ProofRow, rows_to_show
from worker.render.markdown import (
    bullets,
    collapsed,
    output_block,
    paragraphs,
    safe_line,
    safe_markdown,
    titled,
)

_MAX_ROWS = 25
_MAX_TEMPLATE_SECTIONS = 20
_MAX_TEMPLATE_BYTES = 12_000  # for all the text that the repository's template adds
_MAX_BYTES_WITHOUT_HEADINGS = 56_000
_COMMANDS_HEADING = "Pullwright ran this itself, in fresh sandboxes:"
_PART_HEADINGS: dict[DescriptionPart, str] = {
    "why": "Why",
    "changes": "What changed",
    "tests": "What was tested",
    "breaking": "Breaking change",
}
_TEST_KIND_LABELS = {"new": " (new)", "edited": " (**edited**)", "existing": ""}


def pull_description(
    description: Description, report: AgentReport, reference: str, template: str = ""
) -> str:
    """Render the description, in the repository's pull request template if it has one.

    `reference` is the line that links to the task, such as "Closes #1". Parts for which the template has no
    section follow it under headings of their own.
    """
    files = collapsed(count(len(report.files), "file"), bullets(map(code, report.files), 4000))
    risk = risk_section(report, 200) if report.risk and report.risk.reasons else ""
    parts: dict[DescriptionPart, str] = {
        "why": safe_markdown(description.why),
        "changes": paragraphs(bullets(map(safe_line, description.changes), 6000), files),
        "tests": paragraphs(evidence_section(report.verification), risk),
        "breaking": safe_markdown(description.breaking, 1000) if description.breaking else "",
        "issue": reference,
    }
    blocks = []
    not_done = titled("## Not done", safe_markdown(description.not_done or "", 1000))
    own_bytes = len(paragraphs(*parts.values(), not_done).encode())
    bytes_left = min(_MAX_TEMPLATE_BYTES, _MAX_BYTES_WITHOUT_HEADINGS - own_bytes)
    for section in fill_template(template, description)[:_MAX_TEMPLATE_SECTIONS]:
        heading = f"{'#' * section.level} {safe_line(section.heading, 80)}" if section.heading else ""
        own_parts = paragraphs(*(parts.pop(part) for part in section.parts))
        checkboxes = bullets(f"[ ] {safe_line(box, 200)}" for box in section.boxes)
        template_text = paragraphs(safe_markdown(section.text, 1000), checkboxes)
        bytes_left -= len(template_text.encode())
        blocks.append(paragraphs(heading, own_parts, template_text if bytes_left > 0 else ""))
    blocks += [titled(f"## {heading}", parts.get(part, "")) for part, heading in _PART_HEADINGS.items()]
    return paragraphs(*blocks, not_done, parts.get("issue"))


def risk_section(report: AgentReport, line_limit: int) -> str:
    """Render the risk level with its reasons and the plan's, in about ten lines of `line_limit` bytes."""
    if not report.risk:
        return ""
    reasons = [reason.text for reason in report.risk.reasons] + (report.plan.risks if report.plan else [])
    listed = bullets((safe_line(reason, line_limit) for reason in reasons), 10 * line_limit)
    return titled(f"**Risk: {report.risk.level}.**", listed)


def evidence_section(verification: Verification | None) -> str:
    """Render what Pullwright ran to verify a change, the results, and what a reviewer should check."""
    no_tests = "**No tests were run:** none were found, and `agent.test` is not set."
    if not verification:
        return no_tests
    proof = verification.proof
    projects = proof.projects if proof else []
    warnings = bullets(_warnings(verification), 5000)
    checks = _checks(verification.checks)
    if not (verification.build or verification.tests or projects):
        verdict = _bold_verdict(verification.merged) if verification.merged else no_tests
        return paragraphs(verdict, checks, warnings)
    return paragraphs(
        _proof(proof) if proof else _bold_verdict(verification.merged or ""),
        _projects(projects) if projects else paragraphs(_COMMANDS_HEADING, bullets(_commands(verification))),
        checks,
        _command_sources(verification.commands),
        titled("**To check:**", warnings),
    )


def _bold_verdict(summary: str) -> str:
    """Put the words before the summary's first colon in bold."""
    verdict, _, rest = summary.partition(": ")
    return f"**{verdict}:** {rest}" if summary else ""


def _proof(proof: Proof) -> str:
    changed_tests = bullets((code(name[-200:]) for name in proof.behaviour_changes), 2000)
    return paragraphs(
        _bold_verdict(proof.summary),
        titled("**Tests that no longer hold as they were written:**", changed_tests),
        f"The agent's explanation: {safe_line(proof.explanation)}" if proof.explanation else "",
        _test_table(proof.rows),
    )


def _test_table(rows: list[ProofRow]) -> str:
    if not rows:
        return ""
    header = ["| Test | Without the change | With it | |", "| --- | --- | --- | --- |"]
    shown, more = rows_to_show(rows, _MAX_ROWS)
    table = "\n".join([*header, *map(_test_row, shown)])
    return paragraphs(table, f"Not listed: {more}." if more else "")


def _test_row(row: ProofRow) -> str:
    name = row.name if len(row.name) <= 100 else f"…{row.name[-100:]}"
    cell = code(name).replace("|", "\\|")  # in a table, a bar ends the cell even inside code
    return f"| {cell}{_TEST_KIND_LABELS[row.kind]} | {row.before} | {row.after} | {row.meaning} |"


def _commands(verification: Verification) -> Iterator[str]:
    build, tests, proof = verification.build, verification.tests, verification.proof
    if build:
        yield f"{code(build.command[:300])}: {'succeeded' if build.ok else build.describe()}"
    if tests:
        on_base = f" (on the base: {proof.on_base})" if proof and proof.on_base else ""
        yield f"{code(tests.result.command[:300])}: {tests.tally()}{on_base}"
        yield from (f"Step {code(step.command)}: {step.state}" for step in tests.steps[:_MAX_ROWS])


def _checks(checks: list[CheckResult]) -> str:
    # Those that did not pass come first, so that they stay when the list is truncated.
    ordered = sorted(checks, key=lambda check: check.state == "passed")
    return titled("**Checks:**", bullets(map(_check, ordered), 4000))


def _check(check: CheckResult) -> str:
    state = (
        "passed" if check.state == "passed" else f"**{check.state}:** {safe_line(check.reason or '', 200)}"
    )
    return f"{code(shorten(check.command, 200))}, from {_source(check.source)}: {state}"


def _command_sources(commands: list[CommandSource]) -> str:
    """Say where each command came from. Nobody has read the model's, so they are shown unfolded."""
    by_model = [each for each in commands if each.source == MODEL_SOURCE]
    scripts = (f"{each.kind.capitalize()}:\n{output_block(each.command, 3000)}" for each in by_model)
    heading = "**The model worked out these commands.** `pullwright init` writes them to the config."
    lines = (
        f"{each.kind.capitalize()}, from {_source(each.source)}: {code(shorten(each.command, 300))}"
        for each in commands
        if each not in by_model
    )
    return paragraphs(
        titled(heading, bullets(scripts, 4000)),
        collapsed("Where the commands came from", bullets(lines, 2000)),
    )


def _source(source: str) -> str:
    return source if source in (CONFIG_SOURCE, CONVENTION_SOURCE, MODEL_SOURCE) else code(source[:150])


def _projects(projects: list[ProjectResult]) -> str:
    affected = [project for project in projects if project.cause]
    # Unverified projects come first, so that they stay when the list is truncated.
    affected.sort(key=lambda project: project.state == "verified")
    left_out = [code(project.name[:100]) for project in projects if project.state == "left out"]
    more = f" and {len(left_out) - _MAX_ROWS} more" if len(left_out) > _MAX_ROWS else ""
    note = f"Left out, as the change does not affect them: {', '.join(left_out[:_MAX_ROWS])}{more}."
    listed = titled(_COMMANDS_HEADING, bullets(map(_project, affected), 8000))
    return paragraphs(listed, note if left_out else "No project was left out.")


def _project(project: ProjectResult) -> str:
    cause = f"{project.cause}"
    if project.cause != "changed":
        cause += f" {code((project.subject or '')[:100])}"
    problem = "it has no tests." if project.state == "no tests" else project.unverified
    status = f"**not verified:** {problem}" if problem else "verified."
    text = f"{code(project.name[:100])} ({cause}): {status}"
    if project.command and project.result:
        text += f" {code(project.command[:300])}: {project.result}"
        if project.on_base:
            cached = ", cached" if project.base_cached else ""
            text += f" (on the base: {project.on_base}{cached})"
    return text


def _warnings(verification: Verification) -> Iterator[str]:
    if proof := verification.proof:
        yield from (f"Existing tests were edited in {code(path)}." for path in proof.edited_files)
        yield from (f"{code(path)} changes how the tests are run." for path in proof.runner_config)
        if proof.control == "unavailable":
            yield "No control test could be run, so the test report was not checked for forgery."
    if review := verification.review:
        for finding in review.findings:
            location = code(f"{finding.path}:{finding.line}")
            title = safe_line(finding.title, 200)
            yield f"Pullwright's review flagged {location}, and the agent left it: {title}"
        if review.note:
            yield f"Pullwright's review of this diff is incomplete. {safe_line(review.note, 300)}"
    yield from map(safe_line, verification.tests.warnings if verification.tests else ())
    yield from map(safe_line, verification.caveats)
    yield from (f"New lint error: {code(problem[:200])}" for problem in verification.lint)
