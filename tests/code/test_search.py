"""Each signal is tested on files that words alone cannot tell apart.

The expected file has the later name, so it would lose a tie.
"""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pullwright.code.search import StackFrame, parse_query, search

SAME = "def run(order):\n    return order.total\n"


async def ranked(code, query, **options):
    return [hit.path for hit in await search(code, query, **options)]


async def test_words_match_across_case_styles_and_endings(codebase):
    code = codebase(
        {
            "a.js": "function renderPage() {}\n",
            "b.js": "const x = 1;\nclass Net {\n  parseHTTPHeader(text) {}\n  close() {}\n}\n",
        }
    )
    [hit] = await search(code, "parsing of http headers")
    assert (hit.path, hit.score) == ("b.js", 1)
    assert [(each.name, each.line) for each in hit.symbols] == [("Net.parseHTTPHeader", 3)]


async def test_files_that_are_not_code_are_searched_too(codebase):
    code = codebase({"a.py": SAME, "deploy/nginx.conf": "worker 1;\n" * 70 + "keepalive_timeout 65;\n"})
    [hit] = await search(code, "keepalive timeout")
    assert (hit.path, hit.symbols, hit.line) == ("deploy/nginx.conf", [], 37)


async def test_text_without_spaces_between_words_is_searched(codebase):
    code = codebase({"a.py": "# 发送邮件\n", "b.py": "# 清除过期的缓存\n"})
    assert await ranked(code, "缓存没有更新 bug") == ["b.py"]


async def test_the_title_outweighs_the_body(codebase):
    code = codebase({"a.py": "apple = 1\n", "b.py": "melon = 1\n"})
    assert await ranked(code, "a melon\nan apple") == ["b.py", "a.py"]


async def test_words_in_a_path_count(codebase):
    code = codebase({"a/other.py": SAME, "z/invoices.py": SAME})
    assert await ranked(code, "wrong total on an invoice") == ["z/invoices.py", "a/other.py"]


async def test_the_file_that_defines_a_named_symbol_beats_those_that_use_it(codebase):
    code = codebase(
        {
            "a.py": "def go():\n    Basket.add_item()\n    Basket.add_item()\n",
            "z.py": "class Basket:\n    def add_item(self):\n" + "        step()\n" * 30,
        }
    )
    assert await ranked(code, "Basket.add_item() fails") == ["z.py", "a.py"]


@pytest.mark.parametrize(
    "mention",
    [
        "see two/one/core.py",
        "see C:\\work\\two\\one\\core.py",
        "see https://code.example/o/r/blob/main/two/one/core.py#L2",
        "in two.one.core",
    ],
)
async def test_a_named_path_or_module_counts(codebase, mention):
    code = codebase({"one/two/core.py": SAME, "two/one/core.py": SAME})
    assert (await ranked(code, f"wrong total\n{mention}"))[0] == "two/one/core.py"


async def test_the_innermost_frame_ranks_first_and_a_same_named_library_file_does_not_match(codebase):
    code = codebase({f"shop/{name}.py": SAME for name in ("api", "base", "cart")})
    frames = ("/srv/shop/api.py", "/srv/shop/cart.py", "/usr/lib/other/base.py")
    traceback = "".join(f'  File "{path}", line 2, in run\n' for path in frames)
    assert await ranked(code, f"It fails\n{traceback}") == ["shop/cart.py", "shop/api.py", "shop/base.py"]


@pytest.mark.parametrize(
    ("text", "inner", "outer"),
    [
        ('File "a/x.py", line 1, in main\n  go()\nFile "a/y.py", line 9, in go', "a/y.py go", "a/x.py main"),
        ("a/x.py:1: in main\n  go()\na/y.py:9: in go", "a/y.py go", "a/x.py main"),
        ("  at Cart.go (/a/y.js:9:2)\n  at main (file:///a/x.js:1:1)", "/a/y.js go", "/a/x.js main"),
        ("\tat a.Y.go(Y.java:9)\n\tat a.X.main(X.java:1)", "Y.java go", "X.java main"),
        (
            "at A.Y.Go() in C:\\a\\Y.cs:line 9\nat A.X.Main() in C:\\a\\X.cs:line 1",
            "/a/Y.cs Go",
            "/a/X.cs Main",
        ),
        ("a/y.rb:9:in 'Cart#go'\n\tfrom a/x.rb:1:in `main'", "a/y.rb go", "a/x.rb main"),
        ("a.go()\n\t/a/y.go:9 +0x1d\nmain.main()\n\t/a/x.go:1 +0x2", "/a/y.go ", "/a/x.go "),
        ("panicked at src/y.rs:9:5\n   at ./src/x.rs:1:1", "src/y.rs ", "./src/x.rs "),
        ("#0 /a/y.php(9): go()\n#1 /a/x.php(1): main()", "/a/y.php ", "/a/x.php "),
    ],
)
def test_tracebacks_of_each_language_are_parsed(text, inner, outer):
    frames = sorted(parse_query(f"Title\n{text}").frames, key=lambda frame: frame.depth)
    assert frames == [StackFrame(*inner.split(" "), 0), StackFrame(*outer.split(" "), 1)]


async def test_a_quoted_message_beats_the_same_words_in_another_order(codebase):
    code = codebase(
        {
            "a.py": 'fail("the last of an account cannot remove owner %s")\n',
            "z.py": 'fail("cannot remove the last owner of an account %s")\n',
        }
    )
    assert await ranked(code, "Error: cannot remove the last owner of an account 42") == ["z.py", "a.py"]


async def test_files_imported_by_a_good_match_rank_higher(codebase):
    code = codebase({"main.py": "import z\ncheckout()\n", "a.py": SAME, "z.py": SAME})
    assert await ranked(code, "checkout\nthe total") == ["main.py", "z.py", "a.py"]


async def test_source_comes_before_tests_documents_and_vendored_copies_unless_tests_are_asked_for(codebase):
    code = codebase(dict.fromkeys(["a/vendor/x.py", "docs/x.py", "tests/x.py", "z/x.py"], SAME))
    assert await ranked(code, "order total") == ["z/x.py", "docs/x.py", "tests/x.py", "a/vendor/x.py"]
    assert (await ranked(code, "test of the order total"))[0] == "tests/x.py"
    assert await ranked(code, "order total", under="a") == ["a/vendor/x.py"]
    assert await ranked(code, "order total", top=1) == ["z/x.py"]


@pytest.mark.parametrize(
    "query", ['"total* OR (NEAR', "total\0\ud800", "total " + "a." * 100_000, "body: total"]
)
async def test_a_query_is_never_read_as_full_text_search_syntax(codebase, query):
    assert await ranked(codebase({"a.py": SAME}), query) == ["a.py"]


async def test_a_query_with_no_match_finds_nothing(codebase):
    assert await ranked(codebase(), "total") == []
    assert await ranked(codebase({"a.py": SAME}), "?!") == await ranked(codebase(), "zebra") == []


@settings(max_examples=100, deadline=None)
@given(st.text('aB_./\\:(`"<!-> \n9'))
def test_any_text_parses_as_a_query(text):
    query = parse_query(text)
    assert "\n" not in query.title
    assert all(name.text for name in query.names)
