"""An evaluation's rates, their confidence intervals and the comparison of two runs, as JSON and as text."""

from collections.abc import Callable, Sequence
from math import comb, sqrt
from statistics import NormalDist
from typing import Any, NamedTuple

from app.eval.cases import EvalCase
from app.eval.results import CaseResult, EvalKind, EvalResults
from pullwright.errors import UsageError
from pullwright.text import count

_Z = NormalDist().inv_cdf(0.975)  # for a two-sided 95% interval
_SIGNIFICANCE_LEVEL = 0.05


class _Measure(NamedTuple):
    label: str
    of: Callable[[CaseResult], bool | None]  # None: the case does not count


def _has_comments_on_fix(case: CaseResult) -> bool | None:
    """Tell whether the clean change drew comments. A review that was cut short with none does not count."""
    if not case.fix or (case.fix.causes and not case.fix.comments):
        return None
    return bool(case.fix.comments)


_MEASURES: dict[EvalKind, dict[str, _Measure]] = {
    "solve": {
        "solved": _Measure("Solved", lambda case: case.outcome == "solved"),
        "wrong": _Measure("Offered a wrong change", lambda case: case.outcome == "wrong"),
    },
    "review": {
        "found": _Measure("Bugs found", lambda case: case.outcome == "found"),
        "commented": _Measure("Clean changes with comments", _has_comments_on_fix),
        "told_apart": _Measure(
            "Bug found, and its fix left alone",
            lambda case: case.outcome == "found" and _has_comments_on_fix(case) is False,
        ),
    },
}


def summarize(kind: EvalKind, cases: Sequence[CaseResult]) -> dict[str, Any]:
    """Return the rates, usage and cost of these cases, in the shape of the JSON output."""
    scored = [case for case in cases if case.outcome != "set aside"]
    costs = [case.cost for case in cases if case.cost is not None]
    is_priced = costs and all(case.cost is not None for case in cases if case.usage.calls)
    summary = {
        "scored": len(scored),
        "set_aside": len(cases) - len(scored),
        "cut_short": sum(map(_was_cut_short, scored)),
        "rates": {name: _rate([each.of(case) for case in scored]) for name, each in _MEASURES[kind].items()},
        "usage": {
            name: sum(getattr(case.usage, name) for case in cases)
            for name in ("calls", "input_tokens", "output_tokens")
        },
        "cost": sum(costs) if is_priced else None,  # a partial sum would be misleading
        "seconds": round(sum(case.seconds for case in cases), 1),
    }
    if kind == "review":
        summary["comments_on_clean"] = sum(len(case.fix.comments) for case in scored if case.fix)
    return summary


def compare(first: EvalResults, second: EvalResults) -> dict[str, Any]:
    """Compare two runs on the cases that both have scored, since other cases may be easier."""
    if first.kind != second.kind:
        raise UsageError(f"One file is from `eval {first.kind}` and the other from `eval {second.kind}`.")
    others = {case.digest: case for case in second.cases if case.outcome != "set aside"}
    pairs = [(a, others[a.digest]) for a in first.cases if a.outcome != "set aside" and a.digest in others]
    if not pairs:
        raise UsageError("No case was scored in both files. Give both runs the same --cases.")
    differences = {}
    for name, (_, of) in _MEASURES[first.kind].items():
        only_first = [a.id for a, b in pairs if (of(a), of(b)) == (True, False)]
        only_second = [a.id for a, b in pairs if (of(a), of(b)) == (False, True)]
        p_value = sign_test(len(only_first), len(only_second))
        differences[name] = {"only_first": only_first, "only_second": only_second, "p": p_value}
    left_out = len({case.id for case in (*first.cases, *second.cases)}) - len(pairs)
    return {
        "kind": first.kind,
        "shared": len(pairs),
        "left_out": left_out,
        "differences": differences,
        "first": {"label": first.label} | summarize(first.kind, [a for a, _ in pairs]),
        "second": {"label": second.label} | summarize(first.kind, [b for _, b in pairs]),
    }


def wilson_interval(hits: int, total: int) -> tuple[float, float]:
    """Return the 95% Wilson interval, which is sound for few cases and for rates near 0 or 1."""
    middle = (hits + _Z**2 / 2) / (total + _Z**2)
    half = _Z * sqrt(hits * (total - hits) / total + _Z**2 / 4) / (total + _Z**2)
    return max(middle - half, 0), min(middle + half, 1)


def sign_test(only_first: int, only_second: int) -> float:
    """Return the p-value of McNemar's exact test: how often chance splits the cases this unevenly."""
    total = only_first + only_second
    tail = sum(comb(total, k) for k in range(min(only_first, only_second) + 1))
    return min(2 * tail / (1 << total), 1.0)


def _rate(answers: list[bool | None]) -> dict[str, Any]:
    hits, total = answers.count(True), len(answers) - answers.count(None)
    interval = [round(bound, 4) for bound in wilson_interval(hits, total)] if total else None
    return {"count": hits, "of": total, "rate": hits / total if total else None, "interval": interval}


def _was_cut_short(case: CaseResult) -> bool:
    return case.outcome == "cut short" or any(each and each.causes for each in (case.bug, case.fix))


def describe_cases(cases: Sequence[EvalCase]) -> str:
    return "\n".join(
        f"{case.id}  {case.title}\n    {', '.join([*case.files, *case.tests])}" for case in cases
    )


def describe_outcome(case: CaseResult) -> str:
    text: str = case.outcome
    if case.fix:
        text += f"; {count(len(case.fix.comments), 'comment')} on the fix"
    if case.reason:
        text += f": {' '.join(case.reason.split())}"
    return text


def describe_results(results: EvalResults) -> str:
    summary = summarize(results.kind, results.cases)
    cases = [f"{case.id}  {case.title}\n    {describe_outcome(case)}" for case in results.cases]
    heading = f"{results.label}: {count(summary['scored'], 'case')} scored, {summary['set_aside']} set aside"
    table = _align_columns(list(_figures(results.kind, summary).items()))
    return "\n".join([*cases, "", heading, *table, "In brackets: the 95% confidence interval."])


def describe_comparison(comparison: dict[str, Any], names: Sequence[str]) -> str:
    kind, sides = comparison["kind"], (comparison["first"], comparison["second"])
    first, second = (_figures(kind, side) for side in sides)
    rows = [("", *names), ("Model", *(side["label"] for side in sides))]
    lines = [
        f"{count(comparison['shared'], 'case')} scored in both, {comparison['left_out']} left out",
        *_align_columns(rows + [(label, first[label], second[label]) for label in first]),
    ]
    for name, difference in comparison["differences"].items():
        only = dict(zip(names, (difference["only_first"], difference["only_second"]), strict=True))
        if any(only.values()):
            verdict = "is unlikely to be chance" if difference["p"] < _SIGNIFICANCE_LEVEL else "may be chance"
            lines += [
                "",
                f"{_MEASURES[kind][name].label}: the difference {verdict} (p = {difference['p']:.2g}).",
            ]
            lines += [f"    Only in {file}: {', '.join(ids)}" for file, ids in only.items() if ids]
    return "\n".join(lines)


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def _figures(kind: EvalKind, summary: dict[str, Any]) -> dict[str, str]:
    figures = {_MEASURES[kind][name].label: _format_rate(rate) for name, rate in summary["rates"].items()}
    if kind == "review":
        figures["Comments on clean changes"] = str(summary["comments_on_clean"])
    usage, cost = summary["usage"], summary["cost"]
    return figures | {
        "Cut short by the model or sandbox": str(summary["cut_short"]),
        "Model calls": f"{usage['calls']:,}",
        "Tokens": f"{usage['input_tokens']:,} in, {usage['output_tokens']:,} out",
        "Cost": _format_cost(cost),
        "Time": format_duration(summary["seconds"]),
    }


def _align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _format_cost(cost: float | None) -> str:
    if cost is None:
        return "ran with no price in PULLWRIGHT_PRICES"
    return f"${cost:,.2f}" if cost >= 1 else f"${cost:,.4f}"


def _format_rate(rate: dict[str, Any]) -> str:
    if not rate["of"]:
        return "not measured"
    low, high = rate["interval"]
    return f"{rate['count']} of {rate['of']}, {rate['rate']:.0%} ({low:.0%} to {high:.0%})"
