import pytest

from pullwright.masking import MASK, mask
from pullwright.review.inputs import Change
from tests.review.support import change_of, locations, numbered, run_review, whole_files
from tests.rules.secret_examples import github_token, key_lines, made_up, pem


async def test_only_added_lines_count(tmp_path):
    call = "subprocess.run(\n    command,\n{})\n"
    before = {"a.py": "eval(old)\neval(gone)\n" + call.format("")}
    after = {"a.py": "eval(old)\nx = 1\neval(new)\n" + call.format("    shell=True,\n")}
    assert locations(await run_review(await change_of(tmp_path, before, after))) == [("a.py", 3), ("a.py", 6)]


async def test_what_may_be_a_translated_label_is_masked_but_not_reported(tmp_path):
    values = ["パスワード(確認)", "密码长度6-20位", "Größe!Haus"]
    after = {f"locales/{n}.json": f'{{"password": "{value}"}}\n' for n, value in enumerate(values)}
    after["settings.json"] = f'{{"password": "{made_up(12)}"}}\n'
    assert locations(await run_review(await change_of(tmp_path, {}, after))) == [("settings.json", 1)]
    assert {mask(text) for text in after.values()} == {f'{{"password": "{MASK}"}}\n'}


async def test_lines_are_numbered_as_git_numbers_them(tmp_path):
    awkward = {
        "bom.py": "\ufeffeval(x)\r\n".encode(),
        "breaks.py": "a = '\f\u2028\x85é🙂'\r\n\neval(x)".encode(),
        "latin.py": b"# caf\xe9\neval(x)\n",
        "marked.py": b"\xff\xfe\neval(x)\n",
        "script": b"#!/usr/bin/env python3\neval(x)\n",
        "notes.md": b"eval(x)\n",
    }
    review = await run_review(await change_of(tmp_path, {}, awkward))
    assert locations(review) == [
        ("bom.py", 1),
        ("breaks.py", 3),
        ("latin.py", 2),
        ("marked.py", 2),
        ("script", 2),
    ]


async def test_a_docstring_that_starts_above_the_hunk_is_not_code(tmp_path):
    start = '"""\n' + numbered(20)
    change = await change_of(tmp_path, {"a.py": start + '"""\n'}, {"a.py": start + 'eval(x)\n"""\neval(y)\n'})
    assert locations(await run_review(change)) == [("a.py", 24)]


async def test_a_patch_that_starts_inside_a_docstring_hides_nothing():
    patch = b'--- a/a.py\n+++ b/a.py\n@@ -9,1 +9,2 @@\n """\n+eval(x)\n'
    assert locations(await run_review(Change.from_patch(patch))) == [("a.py", 10)]


async def test_secrets_are_found_in_any_text_file_and_never_quoted():
    token, lines = github_token(), key_lines()
    review = await run_review(
        whole_files({"notes.txt": f"a\n{token}", "id_rsa": pem(lines), "a.py": f"eval(x)  # {token}"})
    )
    assert locations(review) == [("a.py", 1), ("id_rsa", 1), ("notes.txt", 2), ("a.py", 1)]
    assert not any(secret in review.model_dump_json() for secret in (token, *lines))


async def test_a_replaced_key_is_found_though_its_header_is_unchanged(tmp_path):
    change = await change_of(tmp_path, {"a.txt": pem(key_lines())}, {"a.txt": pem(key_lines())})
    assert locations(await run_review(change)) == [("a.txt", 2)]


async def test_a_password_in_documentation_is_minor_but_a_token_is_not():
    review = await run_review(whole_files({"a.md": f"password = '{made_up(12)}'\n{github_token()}"}))
    assert [(finding.line, finding.severity) for finding in review.findings] == [(2, "critical"), (1, "low")]


async def test_custom_rules_run_and_disabled_rules_do_not():
    rules = [
        {"id": "no-print", "pattern": r"\bprint\(", "paths": "src/**", "severity": "low", "message": "Log."},
        {"id": "off", "pattern": "print", "message": "Never shown."},
    ]
    config = {"review": {"rules": rules, "disable_rules": ["python-eval", "off"]}}
    review = await run_review(
        whole_files({"src/a.py": "eval(x)\nprint('é')\n", "b.py": "print(1)\n"}), config=config
    )
    assert [(f.path, f.line, f.rule, f.severity, f.title) for f in review.findings] == [
        ("src/a.py", 2, "no-print", "low", "Log.")
    ]


@pytest.mark.parametrize("path", ["a.py", "a.js"])
async def test_the_end_of_a_huge_line_is_scanned(path):
    line = "subprocess.run(spawn(password=" * 35_000
    review = await run_review(whole_files({path: f"{line}; eval(x); {github_token()}"}))
    assert len(review.findings) == 2
