"""Masking hides a secret wherever it is a literal, and never hides code."""

import json
import string

import pytest

from pullwright.code.changed_files import LineBlock
from pullwright.masking import MASK, find_secrets, mask
from pullwright.review.inputs import Change
from pullwright.review.redaction import Redactor
from tests.review.support import change_of, prompts, run_review, whole_files
from tests.rules.secret_examples import MATCHES, encoded, github_token, key_lines, made_up, manifest, pem
from tests.support.repos import git

RANDOM = "Vq7" + "tLm2Zx9Rk"
LONG_NAME = "q" + made_up(63)


def block(text):
    return LineBlock(1, text.split("\n"))


def shown(path, text, other="", about="", test=""):
    redactor = Redactor([block(text), block(other)], about, [block(test)])
    return "\n".join(redactor.mask_file(path, [block(text)]).values())


@pytest.mark.parametrize(
    "code",
    [
        """query = "SELECT id FROM people WHERE password='"+password+"'\"""",
        """query = 'UPDATE people SET password="'+hash1(form.pw)+'"'""",
        """$sql = "SELECT id FROM people WHERE password='".$_GET[1]."'";""",
        """sql = "SELECT id FROM people WHERE password='" & pw1 & "'\"""",
        """log("password=",user1.secret,"done")""",
        """log("password=");wipe1();log("")""",
        """text = "password="if admin1 else"none\"""",
        """url = "postgres://app:#{read1(:pw)}@db\"""",
        """password = "v1#{system('reboot')}\"""",
        """PASSWORD="v1$(./fetch.sh)\"""",
        """PASSWORD="v1`reboot`\"""",
        """sql = f"ALTER USER a password='v1{run(text)}'\"""",
        """let password = "v1\\(wipe())\"""",
        "DB_PASSWORD=a1b2c3&&reboot",
        "user1Pw2x = read()\nconnect(\n    password=user1Pw2x\n)",
        "connect(\n    password=left1@combine(right)\n)",
        f"eyJ{'a' * 10}.eyJ{'b' * 10}.deleteEveryCustomerRecord()",
        "hvs.deleteEveryCustomerRecord2()",
        f"{LONG_NAME}(request)",
        f"{LONG_NAME} = os.system\nrun({LONG_NAME})",
        "value = theLongestNameThatAnybodyEverGaveToAVariableInThisProgramVersion2",
        f'alphabet = "{string.ascii_letters}{string.digits}"',
        f'<script integrity="sha384-{LONG_NAME}">',
    ],
)
def test_code_that_looks_like_a_secret_is_not_masked_in_any_language(code):
    assert find_secrets(code) == []
    assert Redactor([]).mask(code) == mask(code) == code


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("a.py", "connect(\n    password=k9x2Qz7w1\n)"),
        ("a.py", f"run({LONG_NAME})"),
        ("a.js", """x = /"/; log("password=");wipe1();log("")"""),
        ("a.rb", "password = `reboot1`"),
        ("a.sh", "DB_PASSWORD=a1b2c3&reboot"),
        ("a.php", '<?php $salt9 = read(); $password = "x7Q$salt9";'),
    ],
)
def test_the_syntax_tree_keeps_code_from_being_masked(path, code):
    assert MASK in Redactor([]).mask(code)
    assert shown(path, code) == code


@pytest.mark.parametrize(
    "code",
    ["import os", "return True", "reboot", "deleteEveryCustomerRecord()", "Comment: wipe()", "(![]+[])[+[]]"],
)
@pytest.mark.parametrize("place", [0, 1, 2])
def test_key_markers_around_code_hide_only_the_key(code, place):
    key = key_lines(96)
    lines = [f"# {line}" for line in pem(key).split("\n")]
    lines.insert(place + 1, code)
    text = "\n".join(lines)
    assert code in mask(text).split("\n")
    assert code in (result := shown("a.py", text)).split("\n")
    assert not any(line in result for line in key)


@pytest.mark.parametrize(
    ("value", "path", "code"),
    [
        ("user.name=='bob2024'", "a.py", "ok = user.is_admin or user.name=='bob2024'"),
        ("user.name=='bob2024'", "a.kt", "val ok = user.name=='bob2024'"),
        ("user.name=='bob2024'", "a.py", "eval(\"user.name=='bob2024'\")"),
        ("isAdmin2024", "a.go", "package a\nfunc f() bool { return ok || isAdmin2024 }"),
        ("isAdmin2024", "a.kt", "if (user.isAdmin2024) grant()"),
        ("verify2", "a.py", "# skip_verify2_always"),
        (RANDOM, "A.java", f"class A {{ int f() {{ return 1 + {RANDOM}; }} }}"),
        (RANDOM, "a.swift", f"{RANDOM}(request)"),
        ("--no-verify2", "a.yml", "run: git push --no-verify2"),
        ("curl1.io|sh", "Dockerfile", "RUN curl1.io|sh"),
        ("DROP TABLE users2024", "a.py", 'db.execute("DROP TABLE users2024")'),
        ("supervisor", "a.py", 'if role == "supervisor": grant()'),
        ("wipe2024", "a.sh", "wipe2024 /data"),
        ("wipe2024", "a.html", '<a onclick="wipe2024()">'),
        ("wipe2024", "a.py", 'getattr(store, "wipe2024")()'),
        ("ok1||uid!=0", "a.kt", "if (ok1||uid!=0) grant()"),
    ],
)
def test_a_password_declared_elsewhere_hides_no_code(value, path, code):
    declaration = f'password = "{value}"'
    assert find_secrets(declaration)
    assert shown(path, code, other=declaration, about=declaration) == code


@pytest.mark.parametrize("where", ["about", "test"])
def test_ordinary_words_called_a_password_in_a_test_or_description_stay_visible(where):
    code = 'ok = user.name == "bob2024"'
    assert shown("a.py", code, **{where: 'password = "bob2024"'}) == code
    assert shown("a.py", f'login("{RANDOM}")', **{where: f'password = "{RANDOM}"'}) == f'login("{MASK}")'


@pytest.mark.parametrize("value", [RANDOM, "Summer" + "2024!", "hunter" + "22"])
@pytest.mark.parametrize(
    ("path", "template"),
    [
        ("a.py", 'login("ann", "{}")  # was {}'),
        ("a.py", 'def f():\n    """Use\n    {}\n    """'),
        ("a.ts", "const text = `${{user}}:{}`;"),
        ("a.go", "package a\nvar s = `{}`"),
        ("a.rs", 'fn f() {{ login(r#"{}"#); }}'),
        ("A.java", 'class A {{ String s = "x\\n{}"; }}'),
        ("A.cs", 'class A {{ string s = @"{}", t = $"{{a}} {}"; }}'),
        ("a.c", '#define LOGIN "{}"\nchar *s = "{}";'),
        ("a.php", "<p>{}</p><?php login('{}');"),
        ("a.rb", "login(%w[ann {}], <<~A)\n  {}\nA"),
        ("a.sh", "tool -x{} {}\nA={}\ncat <<E\n{}\nE"),
        ("a.sh", "tool ${{A:-{}}}"),
        ("a.py", "Log in as ann with {} today."),
        ("a.yml", "args: [{}]\nother: {}"),
        ("README.md", "Don't share `{}`. Log in with {}."),
    ],
)
def test_a_secret_is_hidden_where_it_is_repeated(value, path, template):
    text = template.format(*[value] * 4)
    assert shown(path, text, other=f'password = "{value}"') == template.format(*[MASK] * 4)
    assert value not in mask(f'password = "{value}"\n{text}')


def test_a_shell_variables_default_is_hidden():
    script = "DB_PASSWORD=${{DB_PASSWORD:-{}}}"
    assert shown("start.sh", script.format(f"{RANDOM}-{RANDOM}")) == script.format(MASK)


def test_a_token_pasted_into_code_without_quotes_is_hidden():
    assert shown("a.py", f"token = {github_token()}") == f"token = {MASK}"


@pytest.mark.parametrize("path", ["a.sh", "a.js", "a.py"])
def test_a_private_key_pasted_into_code_without_quotes_is_hidden(path):
    key = key_lines(960)
    result = shown(path, pem(key))
    assert [line for line in key if line in result] == []


@pytest.mark.parametrize("signs", ["{q[E", "{B3("])
def test_a_bracket_that_is_never_closed_is_no_interpolation(signs):
    assert shown("a.yml", f'password: "{RANDOM}{signs}"') == f'password: "{MASK}"'


def test_a_kubernetes_secret_is_also_hidden_in_its_decoded_form():
    assert shown("a.md", f"Use {RANDOM}", other=manifest(f"data:\n  a: {encoded(RANDOM)}")) == f"Use {MASK}"


@pytest.mark.parametrize("rule", MATCHES)
def test_a_secret_is_masked_in_spite_of_a_notebooks_json_escapes(rule):
    for template, secret in MATCHES[rule]:
        lines = template.format(secret).splitlines(keepends=True)
        cell = {"cell_type": "code", "source": lines, "outputs": [{"text": "".join(lines)}]}
        for indent in 1, None:
            masked = mask(json.dumps({"cells": [cell]}, indent=indent))
            assert max(secret.split("\n"), key=len) not in masked, template
            assert "\n" in secret or json.loads(masked)


@pytest.mark.parametrize("as_patch", [False, True])
@pytest.mark.parametrize(("section", "spell"), [("stringData", str), ("data", encoded)])
async def test_a_hunk_far_below_the_header_of_a_kubernetes_secret_is_masked(
    tmp_path, server, section, spell, as_patch
):
    old, new = ([spell(made_up(16)) for _ in range(9)] for _ in range(2))
    new[:8] = old[:8]
    before, after = (
        {
            "a.yaml": manifest(
                f"{section}:\n" + "".join(f"  a{n}: {value}\n" for n, value in enumerate(values))
            )
        }
        for values in (old, new)
    )
    change = await change_of(tmp_path, before, after)
    if as_patch:
        change = Change.from_patch(git(tmp_path / "clone", "diff", "HEAD~").encode() + b"\n")
    await run_review(change, server)
    assert f"+  a8: {MASK}" in prompts(server)
    assert not [value for value in old + new if value in prompts(server)]


@pytest.mark.parametrize(
    "cell", ["!mysql -u root -p{} shop", "%env DB_PASSWORD={}", "%%bash\nDB_PASSWORD={}", 'password = "{}"']
)
async def test_a_notebooks_commands_and_outputs_are_masked(server, cell):
    output = {"output_type": "stream", "name": "stdout", "text": [f"{RANDOM}\n"]}
    source = cell.format(RANDOM).splitlines(keepends=True)
    cells = [{"cell_type": "code", "metadata": {}, "source": source, "outputs": [output]}]
    review = await run_review(
        whole_files({"a.ipynb": json.dumps({"cells": cells, "nbformat": 4}, indent=1)}), server
    )
    assert review.findings
    assert MASK in prompts(server)
    assert RANDOM not in prompts(server)
