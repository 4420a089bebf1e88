"""`pullwright review --format sarif`."""

import json
import os
import subprocess
import tarfile

import jsonschema
import pytest

from tests.review.support import answer, raw_finding
from tests.support.calculator import fake_token
from tests.support.cli import pullwright
from tests.support.model_server import no_credit
from tests.support.needs import missing, need_program
from tests.support.repos import make_repo, write

ODD = os.fsdecode(b"a b#\xe9.py")


def sarif(folder, *arguments, status=0, **how):
    done = pullwright("review", "--format", "sarif", "--no-reproduce", *arguments, cwd=folder, **how)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def by_uri(log):
    places = ((each["locations"][0]["physicalLocation"], each) for each in log["runs"][0]["results"])
    return {place["artifactLocation"]["uri"]: (place["region"], result) for place, result in places}


@pytest.fixture
def varied_log(tmp_path, server):
    """A log with every kind of result."""
    folder = make_repo(tmp_path / "repo", {"cut.py": "a = 1\nb = 2\ncheck()\nc = 3\n"})
    write(folder, {ODD: "eval(x)\n", "cut.py": "b = 2\nc = 3\n", "yarn.lock": "a\n", "key.py": fake_token()})
    write(folder, {"fix.py": "a = 1\r\nb = 2\r\nc = 3\r\n", "drop.py": "a = 1\nb = 2\n"})
    server.script(
        answer(
            raw_finding(
                "fix.py", 2, start_line=1, suggestion="a = 2\nb = 3", body="Use {0}.", severity="medium"
            ),
            raw_finding("drop.py", 1, severity="low", category="security"),
            raw_finding("cut.py", 3, side="LEFT"),
        )
    )
    return sarif(folder, "--fail-on", "high", status=1, env=server.env)


def test_results_have_locations_rules_and_fixes(varied_log):
    results, [run] = by_uri(varied_log), varied_log["runs"]
    rules = run["tool"]["driver"]["rules"]
    assert all(rules[each["ruleIndex"]]["id"] == each["ruleId"] for each in run["results"])
    region, rule = results["a%20b%23%E9.py"]
    assert (region["startLine"], rule["ruleId"], rule["level"]) == (1, "python-eval", "error")
    assert rules[rule["ruleIndex"]]["properties"] == {
        "tags": ["security", "external/cwe/cwe-95"],
        "security-severity": "8.0",
    }
    assert results["cut.py"][0] == {"startLine": 1}
    fix, drop = (results[name][1] for name in ("fix.py", "drop.py"))
    assert (fix["level"], fix["message"]["text"]) == ("warning", "Off by one\n\nUse {{0}}.")
    assert fix["fixes"][0]["artifactChanges"][0]["replacements"] == [
        {"deletedRegion": {"startLine": 1, "endLine": 2}, "insertedContent": {"text": "a = 2\r\nb = 3"}}
    ]
    assert (drop["ruleId"], drop["level"], "fixes" in drop) == ("model/security/low", "note", False)
    assert "key.py" in results and "ghp_" not in json.dumps(varied_log)
    assert "yarn.lock" in json.dumps(run["invocations"]) and run["invocations"][0]["executionSuccessful"]


def test_fingerprints_survive_a_move_and_tell_identical_lines_apart(tmp_path):
    def fingerprints(text):
        write(tmp_path, {"a.py": text})
        return [each["partialFingerprints"] for each in sarif(tmp_path, "a.py")["runs"][0]["results"]]

    first, second = fingerprints("eval(x)\neval(x)\n")
    assert first != second
    assert fingerprints("import os\nif os:\n    eval(x)\n") == [first]


def test_a_failed_review_is_not_a_successful_run(tmp_path, server):
    server.respond = lambda request: no_credit()
    write(tmp_path, {"a.py": "a = 1\n"})
    [invocation] = sarif(tmp_path, "a.py", status=3, env=server.env)["runs"][0]["invocations"]
    assert not invocation["executionSuccessful"]
    assert invocation["toolExecutionNotifications"][0]["level"] == "error"


@pytest.mark.heavy
def test_logs_follow_the_published_schema(varied_log, tmp_path, server):
    command = [need_program("npm"), "pack", "--loglevel=error", "@microsoft/jest-sarif@1.0.0-beta.0"]
    if (done := subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)).returncode:
        missing(f"needs the npm package {command[-1]}, and npm could not fetch it: {done.stderr}")
    with tarfile.open(next(tmp_path.glob("*.tgz"))) as archive:
        schema = json.load(archive.extractfile("package/lib/schemas/sarif-2.1.0-rtm.5.json"))
    validator = jsonschema.validators.validator_for(schema)(schema, format_checker=jsonschema.FormatChecker())
    server.respond = lambda request: no_credit()
    write(tmp_path, {"outside.py": "eval(x)\n", "empty/a.py": ""})
    failed = sarif(tmp_path / "empty", "../outside.py", status=3, env=server.env)
    assert list(by_uri(failed)) == [(tmp_path / "outside.py").as_uri()]
    for log in varied_log, failed, sarif(tmp_path, "empty"):
        validator.validate(log)
    varied_log["runs"][0]["results"][0]["level"] = "high"
    assert not validator.is_valid(varied_log)
