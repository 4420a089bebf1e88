import pytest

from pullwright.code.codebase import Codebase
from pullwright.code.context import diff_context, read_instruction_files, task_context
from pullwright.code.settings import IndexSettings
from pullwright.config import RepoConfig
from pullwright.git.repository import Repository
from pullwright.model.tokens import estimate_tokens
from pullwright.review.inputs import Change
from tests.support.calculator import fake_token
from tests.support.repos import commit, git, make_repo

STEPS = "".join(f"    total += {number}\n" for number in range(12))
PRICES = f"from shop.money import cents\n\ndef discount(total, code):\n{STEPS}    return cents(total)\n"
SHOP = {
    "pyproject.toml": '[project]\nname = "shop"\n',
    "web/package.json": '{"name": "unrelated"}\n',
    "shop/prices.py": PRICES,
    "shop/money.py": "def cents(amount):\n    return round(amount)\n",
    "shop/api.py": "from shop import prices\n\ndef pay(order):\n    return prices.discount(order, None)\n",
    "tests/test_prices.py": "def test_nothing():\n    pass\n",
}


@pytest.fixture
async def repo(folder, tmp_path):
    make_repo(folder, SHOP)
    return await Repository.create(tmp_path / "git", alternate=folder / ".git")


@pytest.fixture
def context_for(repo, folder, tmp_path):
    async def run(files, tokens=1000):
        base, head = git(folder, "rev-parse", "HEAD"), commit(folder, files)
        change = await Change.between(repo, base, head)
        code = Codebase.at(IndexSettings(tmp_path / "index"), repo, head, RepoConfig())
        return await diff_context(code, change.files, change.blobs, tokens)

    return run


async def test_task_context_shows_files_matches_neighbours_and_build_files(codebase):
    text = await task_context(codebase(SHOP), "discount() ignores its code", 3000)
    for expected in (
        "## Files\npyproject.toml\nshop/api.py\n",
        "by search\nshop/prices.py: discount (line 3)\n",
        "shop/prices.py, imports: shop/money.py\n",
        "shop/prices.py, imported by: shop/api.py\n",
        "shop/prices.py, tests: tests/test_prices.py\n",
        "## shop/prices.py: discount\n3\tdef discount(total, code):\n",
        '## pyproject.toml\n[project]\nname = "shop"',
    ):
        assert expected in text
    assert "unrelated" not in text


async def test_task_context_keeps_to_its_token_budget(codebase):
    files = {f"shop/part_{number}/prices.py": PRICES + STEPS * number for number in range(60)}
    code = codebase(SHOP | files)
    sizes = {
        tokens: estimate_tokens(await task_context(code, "discount is wrong", tokens))
        for tokens in (0, 60, 400, 3000)
    }
    assert all(size <= tokens for tokens, size in sizes.items())
    assert 0 < sizes[400] < 400 < sizes[3000]


async def test_instruction_files_are_masked_scoped_to_the_paths_and_cut_to_fit(repo, folder):
    token = fake_token()
    (folder / "CLAUDE.md").symlink_to("AGENTS.md")
    (folder / "shop/CLAUDE.md").symlink_to("../.env")
    files = {
        "AGENTS.md": f"Use tabs.\n\nLog in with {token}\n",
        ".env": "A=1\n",
        "shop/AGENTS.md": "Prices are cents.\n",
        "web/AGENTS.md": "No classes.\n",
        ".github/CONTRIBUTING.md": "Be kind.\n" * 500,
    }
    text = await read_instruction_files(repo, commit(folder, files), RepoConfig(), 200, ["shop/prices.py"])
    assert text.startswith(
        "## AGENTS.md\nUse tabs.\nLog in with [masked]\n## shop/AGENTS.md\nPrices are cents.\n"
        "## .github/CONTRIBUTING.md\nBe kind.\n"
    )
    assert text.endswith("Be kind.\n[The rest is left out.]")
    assert estimate_tokens(text) <= 200


async def test_a_diff_gets_the_rest_of_its_function_and_needs_no_index_for_it(context_for, tmp_path):
    found = await context_for({"shop/prices.py": PRICES.replace("+= 6", "-= 6")})
    numbers = [row.partition("\t")[0] for row in found["shop/prices.py"].split("\n")[1:]]
    assert numbers == ["3", "4", "5", "6", "14", "15", "16"]
    assert not (tmp_path / "index").exists()


async def test_with_little_room_only_the_signature_is_shown(context_for):
    found = await context_for({"shop/prices.py": PRICES.replace("+= 6", "-= 6")}, 45)
    assert found["shop/prices.py"].split("\n")[1:] == ["3\tdef discount(total, code):"]


async def test_a_changed_signature_shows_its_callers_but_not_those_of_a_same_named_function(
    context_for, folder
):
    commit(folder, {"other.py": "def discount():\n    pass\n\ndiscount()\n"})
    found = await context_for({"shop/prices.py": PRICES.replace("total, code", "total, code, day")})
    assert found["shop/prices.py"].split("\n")[:3] == [
        "discount has a new signature. Unchanged lines that use the name:",
        "shop/api.py:4 in pay: return prices.discount(order, None)",
        "Around the hunks:",
    ]


async def test_diff_context_is_the_same_from_the_index_as_from_parsing(context_for, folder, monkeypatch):
    """The first change finds no index. The third finds both sides of each file in it."""
    edited = {"shop/prices.py": PRICES.replace("total, code", "total, code, day")}
    edited["shop/zone.py"] = ZONE.replace("+= 6", "-= 6")
    commit(folder, {"shop/zone.py": ZONE})
    first = await context_for(edited)
    assert "def rate(total):" in first["shop/zone.py"] and "shop/api.py:4" in first["shop/prices.py"]
    await context_for({"shop/prices.py": PRICES, "shop/zone.py": ZONE})
    monkeypatch.setattr("pullwright.code.context.parse_definitions", None)
    assert await context_for(edited) == first


ZONE = f"def rate(total):\n{STEPS}"
MOVED = {"shop/money.py": "", "shop/coins.py": SHOP["shop/money.py"]}


async def test_a_moved_function_shows_only_callers_that_import_the_old_file(context_for, folder):
    commit(folder, {"shop/tax.py": "from shop.coins import cents\n"})
    assert (await context_for(MOVED))["shop/money.py"].split("\n") == [
        "cents is gone from this file. Unchanged lines that use the name:",
        "shop/prices.py:1: from shop.money import cents",
        "shop/prices.py:16 in discount: return cents(total)",
    ]


async def test_a_moved_function_that_its_old_file_re_exports_shows_no_callers(context_for, folder):
    script = "export function tax() {}\n"
    commit(folder, {"old.js": script, "use.js": 'import { tax } from "./old";\n'})
    re_exports = {
        "shop/money.py": "from shop.coins import cents\n",
        "old.js": 'export { tax } from "./new";\n',
    }
    assert await context_for(MOVED | re_exports | {"new.js": script}) == {}


@pytest.mark.parametrize(
    ("path", "text", "others", "row"),
    [
        (
            "lib/core.py",
            "def run(old): pass\n",
            {"lib/__init__.py": "from .core import *\n", "use.py": "import lib\nlib.run(1)\n"},
            "use.py:2: lib.run(1)",
        ),
        (
            "run.c",
            '#include "run.h"\nvoid run(int old) {}\n',
            {"run.h": "void run(int);\n", "use.c": '#include "run.h"\nvoid use() { run(1); }\n'},
            "use.c:2 in use: void use() { run(1); }",
        ),
        (
            "job.rb",
            "class Job\n  def initialize(old)\n  end\nend\n",
            {"use.rb": "Job.new(1)\n"},
            "use.rb:1: Job.new(1)",
        ),
    ],
)
async def test_callers_are_found_through_a_package_a_header_or_a_constructor(
    context_for, folder, path, text, others, row
):
    commit(folder, {path: text, "other.py": "def run(): pass\nrun()\n"} | others)
    assert (await context_for({path: text.replace("old", "new")}))[path].split("\n")[1:] == [row]


async def test_a_removed_function_shows_its_remaining_callers(context_for):
    found = await context_for({"shop/money.py": None})
    assert found["shop/money.py"].split("\n") == [
        "cents is gone. Unchanged lines that use the name:",
        "shop/prices.py:1: from shop.money import cents",
        "shop/prices.py:16 in discount: return cents(total)",
    ]
