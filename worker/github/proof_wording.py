"""The description of the agent's pull requests, and the evidence in it."""

from collections.abc import Iterator

from pullwright import markdown_escape
from pullwright.agent.description import Description, DescriptionPart, TemplateSection, fill_template
from pullwright.agent.report import AgentReport
from pullwright.agent.state import Verification
from pullwright.text import count
from pullwright.verify.proof import ProjectResult, Proof, ProofRow
from worker.github.layout import bullets, folded, paragraphs, phrase, prose

_MOST_ROWS = 25
_RAN = "Pullwright ran this itself, in fresh sandboxes:"
_MOST_SECTIONS = 20
_TEMPLATE_BYTES = 12_000  # for all that a template adds
_HEADINGS: dict[DescriptionPart, str] = {
    "why": "Why",
    "changes": "What changed",
    "tests": "What was tested",
    "breaking": "Breaking change",
}


def described(description: Description, report: AgentReport, reference: str, template: str = "") -> str:
    """`reference` is our own line about the task, such as "Closes #1"."""
    files = folded(count(len(report.files), "file"), bullets(map(markdown_escape.code, report.files), 4000))
    parts: dict[DescriptionPart, str] = {
        "why": prose(description.why),
        "changes": paragraphs(bullets(map(phrase, description.changes), 6000), files),
        "tests": paragraphs(evidence(report.verification), _risk(report)),
        "breaking": prose(description.breaking, 1000) if description.breaking else "",
        "issue": reference,
    }
    blocks, room = [], _TEMPLATE_BYTES
    for section in fill_template(template, description)[:_MOST_SECTIONS]:
        ours = paragraphs(*(parts.pop(part) for part in section.parts))
        theirs = _answers(section)
        room -= len(theirs.encode())
        heading = f"{'#' * section.level} {phrase(section.heading, 80)}" if section.heading else ""
        blocks.append(paragraphs(heading, ours, theirs if room > 0 else ""))
    blocks += [paragraphs(f"## {_HEADINGS[part]}", parts[part]) for part in _HEADINGS if parts.get(part)]
    not_done = paragraphs("## Not done", prose(description.not_done, 1000)) if description.not_done else ""
    return paragraphs(*blocks, not_done, parts.get("issue"))


def _answers(section: TemplateSection) -> str:
    return paragraphs(prose(section.text, 1000), bullets(f"[ ] {phrase(box, 200)}" for box in section.boxes))


def evidence(verification: Verification | None) -> str:
    projects = verification.proof.projects if verification and verification.proof else []
    if not verification or not (verification.build or verification.tests or projects):
        missing = "**No tests were run:** none were found, and `agent.test` is not set."
        if verification and verification.merged:
            missing = _stressed(verification.merged)
        return paragraphs(missing, bullets(_remarks(verification), 5000) if verification else "")
    build, tests, proof = verification.build, verification.tests, verification.proof
    ran = []
    if build:
        ran.append(
            f"{markdown_escape.code(build.command[:300])}: {'succeeded' if build.ok else build.describe()}"
        )
    if tests:
        on_base = f" (on the base: {proof.on_base})" if proof and proof.on_base else ""
        ran.append(f"{markdown_escape.code(tests.result.command[:300])}: {tests.tally()}{on_base}")
        ran += [
            f"Step {markdown_escape.code(step.command)}: {step.state}" for step in tests.steps[:_MOST_ROWS]
        ]
    return paragraphs(
        verdict(proof) if proof else _stressed(verification.merged or ""),
        _behaviour_changes(proof) if proof else "",
        f"The agent's explanation: {phrase(proof.explanation)}" if proof and proof.explanation else "",
        _table(proof) if proof else "",
        _projects(projects) if projects else paragraphs(_RAN, bullets(ran)),
        paragraphs("**To check:**", remarks) if (remarks := bullets(_remarks(verification), 5000)) else "",
    )


def _behaviour_changes(proof: Proof) -> str:
    names = bullets((markdown_escape.code(name[-200:]) for name in proof.behaviour_changes), 2000)
    return paragraphs("**Tests that no longer hold as they were written:**", names) if names else ""


def _projects(projects: list[ProjectResult]) -> str:
    left_out = [markdown_escape.code(each.name[:100]) for each in projects if each.state == "left out"]
    # What is in doubt comes first, where no cut takes it.
    ran = sorted((each for each in projects if each.cause), key=lambda each: each.state == "verified")
    more = f" and {len(left_out) - _MOST_ROWS} more" if len(left_out) > _MOST_ROWS else ""
    return paragraphs(
        paragraphs(_RAN, bullets(map(_project, ran), 8000)) if ran else "",
        f"Left out, as the change does not affect them: {', '.join(left_out[:_MOST_ROWS])}{more}."
        if left_out
        else "No project was left out.",
    )


def _project(each: ProjectResult) -> str:
    cause = (
        "changed"
        if each.cause == "changed"
        else f"{each.cause} {markdown_escape.code((each.subject or '')[:100])}"
    )
    doubt = "it has no tests." if each.state == "no tests" else each.unverified
    text = f"{markdown_escape.code(each.name[:100])} ({cause}): {f'**not verified:** {doubt}' if doubt else 'verified.'}"
    if each.command and each.result:
        base = f" (on the base: {each.on_base}{', cached' * each.base_cached})" if each.on_base else ""
        text += f" {markdown_escape.code(each.command[:300])}: {each.result}{base}"
    return text


def verdict(proof: Proof) -> str:
    return _stressed(proof.summary)


def _stressed(summary: str) -> str:
    word, _, rest = summary.partition(": ")
    return f"**{word}:** {rest}" if summary else ""


def _table(proof: Proof) -> str:
    if not proof.rows:
        return ""
    head = ["| Test | Without the change | With it | |", "| --- | --- | --- | --- |"]
    left_out = [row.meaning for row in proof.rows[_MOST_ROWS:]]
    more = ", ".join(f"{left_out.count(meaning)} {meaning}" for meaning in dict.fromkeys(left_out))
    table = "\n".join([*head, *map(_row, proof.rows[:_MOST_ROWS])])
    return paragraphs(table, f"Not listed: {more}." if more else "")


def _row(row: ProofRow) -> str:
    name = row.name if len(row.name) <= 100 else f"…{row.name[-100:]}"
    # In a table, a bar ends the cell even inside code.
    cell = markdown_escape.code(name).replace("|", "\\|")
    kind = {"new": " (new)", "edited": " (**edited**)", "existing": ""}[row.kind]
    return f"| {cell}{kind} | {row.before} | {row.after} | {row.meaning} |"


def _remarks(verification: Verification) -> Iterator[str]:
    if proof := verification.proof:
        yield from (
            f"Existing tests were edited in {markdown_escape.code(path)}." for path in proof.edited_files
        )
        yield from (
            f"{markdown_escape.code(path)} changes how the tests are run." for path in proof.runner_config
        )
        if proof.control == "unavailable":
            yield "No control test could be run, so the test report was not checked for forgery."
    if review := verification.review:
        for finding in review.findings:
            place = markdown_escape.code(f"{finding.path}:{finding.line}")
            yield f"Pullwright's review flagged {place}, and the agent left it: {phrase(finding.title, 200)}"
        if review.note:
            yield f"Pullwright's review of this diff is incomplete. {phrase(review.note, 300)}"
    yield from map(phrase, verification.caveats)
    yield from (f"New lint error: {markdown_escape.code(problem[:200])}" for problem in verification.lint)


def _risk(report: AgentReport) -> str:
    if not report.risk or not report.risk.reasons:
        return ""
    reasons = [*(reason.text for reason in report.risk.reasons), *(report.plan.risks if report.plan else [])]
    return paragraphs(
        f"**Risk: {report.risk.level}.**", bullets((phrase(text, 200) for text in reasons), 2000)
    )
