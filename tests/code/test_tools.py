import pytest

from pullwright.code.tools import FindReferencesTool, FindSymbolTool, ReadFileTool, SearchCodeTool
from pullwright.errors import UsageError
from tests.support.calculator import fake_token

CACHE = '''\
class Cache:
    def get(self, key):
        """Find an entry."""
        found = self.entries.get(key)
        return found

    def clear(self):
        self.entries = {}
'''
FILES = {
    "shop/cache.py": CACHE,
    "shop/api.py": "from shop.cache import Cache\n\ndef show():\n    # clear it\n    Cache().clear()\n",
    "a/screen.py": "def clear():\n    print('clear', cleared)\n\nclear()\n",
}


def functions(number, length):
    return "".join(f"def step_{each}(value):\n" + "    value += 1\n" * length for each in range(number))


async def answer(code, tool, limit=20_000):
    return (await tool.answer(code, limit)).split("\n")


async def test_a_range_widens_to_whole_functions_but_not_to_their_class(codebase):
    rows = await answer(codebase(FILES), ReadFileTool(path="./shop/cache.py", start_line=4, end_line=4))
    assert rows[:2] == ["shop/cache.py, lines 2-5 of 8", "2\t    def get(self, key):"]


async def test_a_long_file_comes_as_an_outline(codebase):
    code = codebase({"long.py": "import os\n" + functions(50, 9), "longer.py": functions(300, 9)})
    rows = await answer(code, ReadFileTool(path="long.py"))
    assert rows[0].startswith("long.py, outline of 501 lines.")
    assert rows[1:5] == ["1\timport os", "2\tdef step_0(value):", "\t[lines 3-11]", "12\tdef step_1(value):"]
    assert (await answer(code, ReadFileTool(path="longer.py")))[-1] == "2991\tdef step_299(value): [to 3000]"
    cut = await answer(code, ReadFileTool(path="longer.py"), 1000)
    assert cut[-1].endswith("more. Use find_symbol.]")
    assert len("\n".join(cut)) <= 1000


async def test_paging_through_a_file_reads_every_line(codebase):
    code = codebase({"long.py": functions(4, 120)})
    seen, start = set(), 1
    while start:
        rows = await answer(code, ReadFileTool(path="long.py", start_line=start), 1200)
        seen |= {int(row.partition("\t")[0]) for row in rows if "\t" in row}
        start = int(rows[-1].partition("=")[2][:-2] or 0) if rows[-1].startswith("[") else 0
    assert seen == set(range(1, 485))


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("cache.py", "Did you mean shop/cache.py"),
        (".env", "private"),
        ("../outside.py", "There is no file"),
        ("logo.png", "binary"),
    ],
)
async def test_an_unreadable_file_gives_an_error_that_says_why(codebase, folder, path, message):
    (folder.parent / "outside.py").write_text("x = 1\n")
    with pytest.raises(UsageError, match=message):
        await answer(codebase(FILES | {".env": "A=1\n", "logo.png": b"\0"}), ReadFileTool(path=path))


@pytest.mark.parametrize(
    "name", ["Cache.clear", "Cache::clear()", "shop.cache.Cache.clear", "def Cache#clear"]
)
async def test_a_symbol_is_found_however_it_is_spelled(codebase, name):
    assert await answer(codebase(FILES), FindSymbolTool(name=name)) == [
        "1 definition",
        "shop/cache.py 7-8 method Cache.clear",
        "7\t    def clear(self):",
        "8\t        self.entries = {}",
    ]


async def test_many_definitions_are_listed_and_a_miss_suggests_names(codebase):
    code = codebase(FILES | {f"jobs/{name}.py": "def run(job):\n    pass\n" for name in "abcd"})
    rows = await answer(code, FindSymbolTool(name="run"))
    assert rows[:2] == ["4 definitions", "jobs/a.py 1-2 function run: def run(job):"]
    [miss] = await answer(code, FindSymbolTool(name="clear_cache"))
    assert miss.startswith("clear_cache is not defined in this repository. Similar names: ")
    assert "Cache.clear" in miss


async def test_a_name_that_is_used_but_not_defined_shows_its_uses(codebase):
    assert await answer(codebase(FILES), FindSymbolTool(name="entries")) == [
        "Found no definition of entries. The name is used at:",
        "shop/cache.py:4 in Cache.get: found = self.entries.get(key)",
        "shop/cache.py:8 in Cache.clear: self.entries = {}",
    ]


async def test_references_are_code_and_the_likeliest_come_first(codebase):
    assert await answer(codebase(FILES), FindReferencesTool(name="Cache.clear")) == [
        "2 uses of the name clear",
        "shop/api.py:5 in show: Cache().clear()",
        "a/screen.py:4: clear()",
    ]
    rows = await answer(codebase(), FindReferencesTool(name="shop/cache.py"))
    assert rows == ["shop/cache.py is imported by 1 file", "shop/api.py", "It imports 0"]


async def test_search_shows_where_to_read(codebase):
    rows = await answer(codebase(FILES), SearchCodeTool(query="finding an entry by key", path="shop/"))
    assert rows[1:3] == ["shop/cache.py", "  2-5 method Cache.get: def get(self, key):"]
    assert await answer(codebase(), SearchCodeTool(query="zebra")) == ["Nothing matches."]


async def test_no_tool_shows_a_secret_or_a_private_file(codebase):
    token = fake_token()
    text = f'def connect(token="{token}"):\n    return connect("{token}")\n'
    code = codebase({"db.py": text, "hidden/db.py": text}, exclude=["hidden/"])
    for tool in (
        ReadFileTool(path="db.py"),
        SearchCodeTool(query="connect"),
        FindSymbolTool(name="connect"),
        FindReferencesTool(name="connect"),
    ):
        shown = await tool.answer(code, 5000)
        assert "[masked]" in shown
        assert token not in shown
        assert "hidden" not in shown
