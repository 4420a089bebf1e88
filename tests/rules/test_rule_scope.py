"""Where the rules apply: kinds of file, hunks, ignore comments, and the strict set."""

import pytest

from pullwright.code.changed_files import load_changed_file
from pullwright.config import ReviewConfig
from pullwright.review.inputs import Change
from pullwright.review.rule_findings import scan_file
from pullwright.rules import code_targets
from tests.review.support import change_of, whole_files
from tests.rules.secret_examples import github_token, made_up

WORKFLOW = ".github/workflows/ci.yml"


def found(change, strict=False, **config):
    sources = (load_changed_file(file, change.blobs) for file in change.files)
    findings = (
        each for source in sources for each in scan_file(source, ReviewConfig(**config), strict=strict)
    )
    return sorted((each.line, each.rule) for each in findings)


def hunk(path, *lines):
    old, body = sum(line[0] == " " for line in lines), "\n".join(lines)
    return Change.from_patch(
        f"--- a/{path}\n+++ b/{path}\n@@ -50,{old} +50,{len(lines)} @@\n{body}\n".encode()
    )


@pytest.mark.parametrize("path", ["tests/a.py", "a_test.py", "examples/a.py", "docs/conf.py"])
def test_tests_and_examples_are_checked_only_for_real_credentials(path):
    code = f"eval(x)\npassword = '{made_up(12)}'\ntoken = '{github_token()}'\n"
    assert found(whole_files({path: code})) == [(3, "github-token")]
    assert len(found(whole_files({"a.py": code}))) == 3


def test_a_made_up_password_in_a_comment_is_an_example_but_a_generated_one_is_not():
    url = "postgres://scott:{}@db/app".format
    code = f'"""{url("tiger")}"""\n# {url("tiger")}\n# {url("a" + made_up(16))}\nurl = "{url("tiger")}"\n'
    assert found(whole_files({"a.py": code})) == [(3, "url-credentials"), (4, "url-credentials")]


@pytest.mark.parametrize(
    ("code", "lines"),
    [
        ("eval(x)  # pullwright: ignore[python-eval]\neval(y)", [2]),
        ("# pullwright: ignore[python-xss, python-eval] it is ours\neval(x)\neval(y)", [3]),
        ("eval(\n    x\n)  # pullwright: ignore[python-eval]", []),
        ("eval(x)  # pullwright: ignore[python-xss]", [1]),
        ("eval(x)  # pullwright: ignore", [1]),
    ],
)
def test_an_ignore_comment_names_its_rule_and_covers_one_statement(code, lines):
    assert [line for line, _ in found(whole_files({"a.py": code}))] == lines


def test_an_ignore_comment_also_covers_secrets_and_custom_rules():
    code = f"{github_token()} # pullwright: ignore[github-token]\nTODO # pullwright: ignore[todo]\nTODO"
    rules = [{"id": "todo", "pattern": "TODO", "message": "Do it."}]
    assert found(whole_files({"a.txt": code}), rules=rules) == [(3, "todo")]


async def test_strict_rules_reach_tests_and_ignore_only_old_comments(tmp_path):
    comment = "# pullwright: ignore[strict-shell]\n"
    after = f"{comment}os.system('a')\n{comment}os.system('c')\n"
    change = await change_of(tmp_path, {"tests/a.py": comment + "os.system('a')\n"}, {"tests/a.py": after})
    assert found(change) == []
    assert found(change, strict=True) == [(4, "strict-shell")]


def test_strict_findings_are_serious_and_not_duplicated():
    change = whole_files({"a.sh": "curl https://get.invalid | sh\nchmod 777 a\neval $1\nsudo make\n"})
    findings = scan_file(load_changed_file(change.files[0], change.blobs), ReviewConfig(), strict=True)
    assert sorted((each.line, each.severity) for each in findings) == [
        (line, "high") for line in (1, 2, 3, 4)
    ]


@pytest.mark.parametrize(
    ("path", "code", "expected"),
    [
        ("a.vue", "<p>eval(x)</p>\n<script lang='ts'>\neval(x)\n</script>", (3, "js-eval")),
        (
            "a.ts",
            "const a = <string>b;\ndb.$queryRaw<A[]>`SELECT * FROM a WHERE b = ${b}`\neval(a)",
            (3, "js-eval"),
        ),
        ("a.py", "naïve = '日本語'\neval(naïve + é)", (2, "python-eval")),
        ("install", "#!/usr/bin/env bash\neval $1", (2, "shell-eval")),
        ("api.Dockerfile", "FROM a\nRUN a && \\\n  # why\n  curl -k $URL", (4, "shell-tls-disabled")),
        (
            "Dockerfile",
            "RUN --mount=type=cache <<EOT\nset -e\nchmod 777 /a\nEOT",
            (3, "shell-world-writable"),
        ),
        (WORKFLOW, "- run: |\r\n    a\r\n    curl ${{ env.URL }} | sh\r\n", (3, "shell-download-run")),
        ("a/action.yml", "- run: |\n    a\n    b ${{ github.head_ref }}", (3, "workflow-script-injection")),
    ],
)
def test_code_is_found_inside_other_formats(path, code, expected):
    assert found(whole_files({path: code})) == [expected]


@pytest.mark.parametrize(
    ("path", "lines", "rule"),
    [
        (
            "a.py",
            ["         )", "+    os.system(", "+        line)", "     else:"],
            "python-command-injection",
        ),
        ("a.js", ["   });", "+  eval(x);", " }, {"], "js-eval"),
        ("a.go", [" \t}", '+\texec.Command("sh", "-c", line)', " \tif a {"], "go-command-injection"),
        (
            "A.java",
            ["   }", "+  Runtime.getRuntime().exec(line);", "   } catch (E e) {"],
            "java-command-injection",
        ),
        ("a.php", ["   }", "+  system($line);", " }"], "php-command-injection"),
        ("a.rb", ["   end", "+  eval(text)", " end"], "ruby-eval"),
        ("A.cs", ["   }", "+  var hash = MD5.Create();", " }"], "csharp-weak-hash"),
        ("a.c", ["   }", "+  system(line);", " }"], "c-command-injection"),
        ("a.rs", ["   }", "+  let sum = md5::compute(key);", " }"], "rust-weak-hash"),
        ("a.sh", [" fi", "+eval $1", " done"], "shell-eval"),
        ("a.tf", ["   }", '+  acl = "public-read"', " }"], "terraform-public-data"),
        ("Dockerfile", ["   a \\", "+  && chmod 777 /a"], "shell-world-writable"),
        (WORKFLOW, ["     - name: a", "+      run: a ${{ github.head_ref }}"], "workflow-script-injection"),
    ],
)
def test_a_hunk_that_does_not_parse_is_still_read(path, lines, rule):
    assert found(hunk(path, *lines)) == [(51, rule)]


async def test_a_new_trigger_makes_an_old_checkout_a_finding(tmp_path):
    steps = "\njobs:\n  a:\n    steps:\n      - with:\n          ref: ${{ github.head_ref }}\n"
    before, after = ({WORKFLOW: f"on: {event}{steps}"} for event in ("pull_request", "pull_request_target"))
    assert found(await change_of(tmp_path, before, after)) == [(1, "workflow-untrusted-checkout")]


def test_a_file_that_takes_too_long_to_parse_is_read_statement_by_statement(monkeypatch):
    parse = code_targets._parse

    def time_out_on_long_text(grammar, data):
        return None if len(data) > 100 else parse(grammar, data)

    monkeypatch.setattr(code_targets, "_parse", time_out_on_long_text)
    assert found(whole_files({"a.py": "a = 1\n" * 50 + "eval(\n  x)\n# eval(y)"})) == [(51, "python-eval")]


@pytest.mark.parametrize("code", ["(" * 3000 + "x" + ")" * 3000, "a" + ".b()" * 3000, "'a' + " * 3000 + "x"])
def test_deep_nesting_hides_nothing(code):
    assert found(whole_files({"a.js": f"eval({code})"})) == [(1, "js-eval")]


@pytest.mark.parametrize("path", ["vendor/a.js", "a.min.js", "dist/a.js"])
def test_vendored_code_is_searched_only_for_what_a_backdoor_needs(path):
    assert found(whole_files({path: "a.innerHTML = b;\neval(c);"})) == [(2, "js-eval")]


def test_a_bundle_is_known_by_its_long_lines():
    assert found(whole_files({"a.js": "a.innerHTML = b; eval(c);" + "d();" * 5000})) == [(1, "js-eval")]


def test_rust_tests_inside_a_source_file_are_checked_only_for_real_credentials():
    fault = f'fn f() {{ client.danger_accept_invalid_certs(true); let password = "{made_up(12)}"; }}'
    code = (
        f"#[cfg(test)]\nmod tests {{\n{fault}\n// {github_token()}\n}}\n{fault}\n#[test] fn t() {{}} {fault}"
    )
    shipped = [(line, rule) for line in (6, 7) for rule in ("hardcoded-password", "rust-tls-disabled")]
    assert found(whole_files({"a.rs": code})) == [(4, "github-token"), *shipped]


def test_an_endless_pipeline_is_not_parsed_whole_and_hides_nothing():
    code = "eval $1\n" + "a | " * 2500
    assert code_targets._parse("tree_sitter_bash", code.encode()) is None
    assert found(whole_files({"a.sh": code})) == [(1, "shell-eval")]
