"""Path patterns as people write them are honoured, or refused with their key and line."""

import json
import unicodedata

import pytest

from pullwright.config import RepoConfig
from pullwright.config.loader import parse_config
from pullwright.gitignore import matches

PRIVATE = ["data/people.csv", "data/old/people.json", "keys/a.txt"]
OTHERS = ["src/app.py", "README.md", "database/schema.sql"]


def parse(text):
    return parse_config(text.encode(), "c.yml")


def excluded(written, paths):
    loaded = parse(f"exclude: {written}\n")
    assert loaded.errors == []
    # What `check-config --format json` prints is itself a config with the same meaning.
    again = parse(json.dumps({"exclude": loaded.config.exclude}, ensure_ascii=False))
    found = [path for path in paths if matches(path, loaded.config.exclude)]
    assert (again.errors, [path for path in paths if matches(path, again.config.exclude)]) == ([], found)
    return found


@pytest.mark.parametrize(
    "written",
    [
        "|\n  data/**\n  keys/**",
        "|-\r\n  data/\r\n\r\n    keys/  \r\n",
        "|\n  # private\n  data/**  # customers\n  keys/",
        "|\n  - data/**\n  - 'keys/**'",
        '|\n  "data/**",\n  "keys/**",',
        '|\n  ["data/**", "keys/**"]',
        ">\n  data/**\n  keys/**",
        ">- # both\n  data\n  keys",
        ">\n  data/**,\n\n  keys/**",
        "&private >\n  data\n  keys",
        "\n  data\n  keys",
        "\n  - data\n    - keys",
        "\n  - |\n    data/**\n    keys/**",
        "'data\n  keys'",
        '"data\n  keys"',
        "[data\n  keys]",
        "data/**, keys/**",
        "data,keys",
        '["data/**,keys/**,"]',
        "data/**; keys/**",
        "data/**\uff0ckeys/**",
        "[./data/**, ./keys]",
        "[data//, ././keys/./a.txt]",
        "[/data/., /keys/*]",
        r"[data\**, .\keys\]",
        r"['data\*.csv', 'data\old\people.json', '\keys\\a.txt']",
        r'["data\\**", "keys\\*.txt"]',
        r"['data\**\*.{csv,json}', 'keys\{a,b}.txt']",
        "'{data,keys}/**'",
        "['data/**/*.{csv, json}', 'keys/*.{txt}']",
        "'{data/{people.csv,old},keys}, {x,y}'",
        "['data/**.csv', 'data/**.json', '**.txt']",
        "[data/..., keys/***]",
        "['  data/** ', \"\u00a0keys/\u200b\"]",
        "[\"'data/**'\", '`keys/**`']",
        "[\u201cdata/**\u201d, \u2018keys/**\u2019]",
        "|\n  *\n  ! ./src\\\n  !{README.md,database/**}\n  !src/**",
    ],
)
def test_each_form_names_the_same_files(written):
    assert excluded(written, PRIVATE + OTHERS) == PRIVATE


@pytest.mark.parametrize(
    ("written", "meant", "other"),
    [
        ("./data", "data/a", "src/data/a"),
        ("./", "src/a.py", None),
        ("[2024.10]", "2024.10/a", "2024.1/a"),
        ("[010, 2024-01-31]", "2024-01-31/a", "8/a"),
        ("[my files/**]", "my files/a", "files/a"),
        ("'Customer Data'", "Customer Data/a", "Data/a"),
        (r"Customer\ Data", "Customer Data/a", "Data/a"),
        ("|\n  Customer Data/\n  x", "Customer Data/a", "Data/a"),
        ("['notes.txt (old)']", "notes.txt (old)", "notes.txt"),
        (r"['Screenshot\ *.png']", "Screenshot 1.png", "a.png"),
        (r"['*\ copy.txt']", "a copy.txt", "a.txt"),
        ("|\n  '* copy.txt'", "a copy.txt", "a.txt"),
        ("['clients/Smith, John.csv']", "clients/Smith, John.csv", "clients/Jones.csv"),
        (r"['a\,b']", "a,b", "a"),
        ("['app/[id]/*.[jt]s']", "app/[id]/page.ts", "app/x/page.ts"),
        ("['app/[[...slug]]/**']", "app/[[...slug]]/page.ts", "app/x/page.ts"),
        (r"['app\(shop)\[id]\page.ts']", "app/(shop)/[id]/page.ts", "app/shop/x/page.ts"),
        (r"['app/\[user-id\]']", "app/[user-id]/page.ts", "app/u/page.ts"),
        ("['[Bb]in/']", "src/Bin/a", "src/in/a"),
        ("['{{cookiecutter.name}}/keys']", "{{cookiecutter.name}}/keys/a", "keys/a"),
        ("['routes/$id.tsx']", "routes/$id.tsx", "routes/id.tsx"),
        (r"['.\#*']", "src/.#a", "src/a"),
        ("['#private/']", "#private/a", "private/a"),
        (r"['\!important', '\-x']", "!important", "important"),
        ('["bob\'s/"]', "bob's/a", "bob/a"),
        (r"['config\.env.test']", "config/.env.test", "config.env.test"),
        ("['.*', '**/.*.swp']", "a/.b.swp", "a/b.swp"),
        ("café/", unicodedata.normalize("NFD", "café/a"), "cafe/a"),
    ],
)
def test_unusual_names_are_not_taken_for_syntax(written, meant, other):
    assert excluded(written, [meant, *filter(None, [other])]) == [meant]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("data keys", "one path or several"),
        (">\n  data keys", "one path or several"),
        ("'data/** keys/**'", "one path or several"),
        ("['a.csv b.csv']", "one path or several"),
        ("['keys *.csv']", "one path or several"),
        ("|\n  * data", "one path or several"),
        (r'["data\new"]', "backslash between double quotes"),
        (r'"data\temp\api"', "backslash between double quotes"),
        (r"['C:\work\shop\data']", "inside the repository"),
        ("[/home/ann/shop/data]", "on your computer"),
        ("['data # private']", "one path or several"),
        ("['" + "[" * 1001 + "']", "too long"),
        ("[../data]", "inside the repository"),
        ("[~/shop/data]", "inside the repository"),
        ("['https://example.com/acme/shop/tree/main/data']", "inside the repository"),
        ("['${{ github.workspace }}/data']", "variable"),
        ("[$ROOT/data]", "variable"),
        ("['^data/']", "regular expression"),
        (r"['.*\.csv']", "regular expression"),
        ("['data/.+']", "regular expression"),
        ("['(data|keys)/']", "regular expression"),
        ("['data/!(public)']", "extended glob"),
        ("[':(glob)data']", "no prefix"),
        ("\n  -data/\n  -keys/", "dash"),
        ("['data/*.{csv,json']", "brace"),
        ("['data/{1..3}']", "range"),
        ("['*.[csv,json]']", "braces"),
        ("['data/**:keys/**']", "colon"),
        ("['" + "{a,b}" * 9 + "']", "more than 256"),
        ("['data/[ab']", "not closed"),
        ("['data/[[:digit:]]']", "character class"),
        ("['data/a**.csv']", "inside a name"),
        ('[data/**"]', "stray quote"),
        ("|\n  'a' 'b'", "stray quote"),
        ("['!src/**']", "takes back"),
        ("[data, '!']", "names no path"),
        ("[{path: data}]", "valid string"),
    ],
)
def test_an_ambiguous_pattern_is_rejected_and_hides_every_file(written, cause):
    loaded = parse(f"review: {{}}\nexclude: {written}\n")
    (error,) = loaded.errors
    assert error.startswith("c.yml, line 2: exclude")
    assert cause in error
    assert loaded.hides_everything


@pytest.mark.parametrize("written", ["*.csv", "!keep.csv", "{a,b}/x", "[Bb]in", r'"data\people"'])
def test_a_pattern_that_breaks_the_yaml_gets_a_hint_to_quote_it(written):
    loaded = parse(f"exclude:\n  - data\n  - {written}\n")
    assert loaded.errors[0].startswith("c.yml, line 3: not valid YAML")
    assert loaded.errors[0].endswith("put it in single quotes")
    assert loaded.hides_everything


@pytest.mark.parametrize(
    ("key", "form"),
    [
        ("review.ignore", "review:\n  ignore: %s"),
        ("review.instructions.0.paths", "review:\n  instructions:\n  - text: t\n    paths: %s"),
        (
            "review.rules.0.paths",
            "review:\n  rules:\n  - id: a\n    pattern: b\n    message: c\n    paths: %s",
        ),
        ("agent.auto_approve", "agent:\n  auto_approve: %s"),
        ("agent.protected", "agent:\n  protected: %s"),
        ("agent.test_keys", "agent:\n  test_keys: %s"),
    ],
)
def test_every_key_reads_patterns_alike(key, form):
    value = parse(form % ">\n      .\\a\n      *.{b,c}\n").config
    for part in key.split("."):
        value = value[int(part)] if part.isdigit() else getattr(value, part)
    assert value == ["/a", "*.b", "*.c"]
    (error,) = parse(form % "\n      - a\n      - ../b\n").errors
    assert error.startswith(f"c.yml, line {form.count(chr(10)) + 3}: {key}.1: '../b'")


def test_braces_cannot_multiply_the_patterns_without_bound(monkeypatch):
    monkeypatch.setattr("pullwright.config.loader._MAX_PATTERNS", 20)
    loaded = parse("exclude:" + "".join(f"\n- '{number}/{{a,b,c,d}}'" for number in range(7)))
    assert loaded.errors == ["c.yml, line 8: exclude.6: more than 20 path patterns once braces are expanded"]


def test_other_values_are_left_as_yaml_reads_them():
    agent = parse("agent:\n  env: {paths: a b}\n  test: >-\n    make\n    test\n").config.agent
    assert (agent.env, agent.test) == ({"paths": "a b"}, "make test")


def test_an_error_elsewhere_keeps_the_translated_exclude():
    loaded = parse("exclude: >\n  ./data\n  keys\nreveiw: {}\n")
    assert loaded.errors
    assert loaded.config == RepoConfig(exclude=["/data", "keys"])


def test_patterns_from_elsewhere_keep_gits_meaning():
    assert not matches("a.csv", ["*.{csv,json}", "./a.csv", "b,a.csv"])
    assert matches("a*", [r"a\*"])


def test_a_projects_folder_may_have_backslashes():
    assert parse(r"agent: {projects: ['.\packages\api\']}").config.agent.projects[0].path == "packages/api"
