import asyncio
import os
import sqlite3
from contextlib import closing

import psutil
import pytest

from pullwright.code.codebase import Codebase
from pullwright.code.settings import IndexSettings
from pullwright.config import RepoConfig
from pullwright.errors import PullwrightError
from pullwright.git.repository import Repository
from tests.support.repos import commit, git, make_repo

FILES = {"a.py": "def alpha(): pass\n", "b.py": "def beta(): alpha()\n", "notes.txt": "About alpha.\n"}


async def files_defining(code, name):
    return [path for path, _ in await code.query(lambda index: index.find_definitions(name))]


def run_sql(tmp_path, statement):
    with closing(sqlite3.connect(tmp_path / "index/index.sqlite")) as connection, connection:
        return connection.execute(statement).fetchall()


async def test_only_new_content_is_parsed(codebase):
    first = codebase(FILES)
    assert (await files_defining(first, "alpha"), first.parsed) == (["a.py"], 3)
    edited = codebase({"a.py": "def gamma(): pass\n", "b.py": None, "moved/b.py": FILES["b.py"]})
    assert [await files_defining(edited, name) for name in ("alpha", "beta", "gamma")] == [
        [],
        ["moved/b.py"],
        ["a.py"],
    ]
    assert edited.parsed == 1


async def test_commits_share_one_index_with_their_checkout_and_each_sees_its_own(codebase, folder, tmp_path):
    make_repo(folder, FILES)
    old, new = git(folder, "rev-parse", "HEAD"), commit(folder, {"a.py": "def gamma(): pass\n"})
    repo = await Repository.create(tmp_path / "git", alternate=folder / ".git")
    at_old, at_new = (
        Codebase.at(IndexSettings(tmp_path / "index"), repo, rev, RepoConfig()) for rev in (old, new)
    )
    checkout = codebase()
    assert [await files_defining(code, "alpha") for code in (at_old, at_new, checkout, at_old)] == [
        ["a.py"],
        [],
        [],
        ["a.py"],
    ]
    assert [code.parsed for code in (at_old, at_new, checkout)] == [3, 1, 0]


async def test_the_same_bytes_under_another_suffix_are_parsed_as_that_language(codebase):
    code = codebase({"a.py": "def alpha(): pass\n", "a.txt": "def alpha(): pass\n"})
    assert await files_defining(code, "alpha") == ["a.py"]


async def test_skipped_files_are_listed_with_their_reasons(codebase, folder):
    (folder / "link.py").symlink_to("a.py")
    os.mkfifo(folder / "pipe")
    code = codebase(
        {
            "a.py": "x = 1\n",
            ".gitignore": "build/\n*.log\n!kept.log\n[z-a]\n",
            "build/out.py": "x = 2\n",
            "sub/run.log": "x\n",
            "sub/kept.log": "x\n",
            ".git/info/exclude": "scratch.py\n",
            "scratch.py": "x = 3\n",
            "logo.png": b"\x89PNG\0\0",
            "bundle.js": "var a=1;" * 1000,
            "lib.min.js": "var a=1;\n",
            "yarn.lock": "a\n",
            "huge.py": "x = 1\n" * 200_000,
            "node_modules/m/index.js": "x\n",
            ".env": "A=1\n",
            "customers/list.py": "x = 4\n",
        },
        exclude=["customers/**"],
    )
    paths, by_content = await code.query(lambda index: (list(index.paths), index.left_out))
    assert paths == [".gitignore", "a.py", "sub/kept.log"]
    assert code.left_out | by_content == {
        "link.py": "symbolic link",
        "pipe": "not a regular file",
        "logo.png": "binary",
        "bundle.js": "minified",
        "lib.min.js": "minified",
        "yarn.lock": "lock file",
        "huge.py": "over 1 MB",
        "node_modules": "installed packages",
        ".env": "private",
        "customers/list.py": "private",
    }


async def test_odd_encodings_names_and_nesting_do_not_stop_indexing(codebase):
    source = "# Größe\ndef size(): pass\n"
    files = {f"{encoding}.py": source.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "latin-1")}
    code = codebase(files | {"caf\udce9.py": source, "deep.js": "f(() => {\n" * 5000, "empty.py": ""})
    assert await files_defining(code, "size") == ["caf\\xe9.py", "latin-1.py", "utf-16.py", "utf-8-sig.py"]


@pytest.mark.parametrize(
    "damage", ["garbage", "cut short", "pages", "version", "table", "rows", "json", "deleted"]
)
async def test_a_damaged_or_outdated_index_is_rebuilt(codebase, tmp_path, damage):
    code = codebase(FILES)
    await files_defining(code, "alpha")
    file = tmp_path / "index/index.sqlite"
    data = file.read_bytes()
    {
        "garbage": lambda: file.write_bytes(b"not a database" * 100),
        "cut short": lambda: file.write_bytes(data[: len(data) // 2]),
        "pages": lambda: file.write_bytes(data[:4096] + b"\xff" * (len(data) - 4096)),
        "version": lambda: run_sql(tmp_path, "PRAGMA user_version = 1"),
        "table": lambda: run_sql(tmp_path, "DROP TABLE facts"),
        "rows": lambda: run_sql(tmp_path, "DELETE FROM facts"),
        "json": lambda: run_sql(tmp_path, "UPDATE facts SET definitions = '[['"),
        "deleted": file.unlink,
    }[damage]()
    assert await files_defining(code, "alpha") == await files_defining(codebase(), "alpha") == ["a.py"]
    assert code.parsed == 6


async def test_records_unused_for_weeks_are_evicted(codebase, tmp_path):
    await files_defining(codebase(FILES), "alpha")
    run_sql(tmp_path, "UPDATE files SET day = day - 15")
    code = codebase({"a.py": None})
    assert (await files_defining(code, "beta"), code.parsed) == (["b.py"], 0)
    counts = [run_sql(tmp_path, f"SELECT count(*) FROM {table}") for table in ("files", "facts", "words")]
    assert counts == [[(2,)]] * 3


async def test_a_parser_crash_loses_only_the_definitions_of_one_file(codebase):
    code = codebase({f"{name}.py": f"def work(): {name}()\n" for name in "abc"})

    def kill_parser(_what, done, _total):
        for child in psutil.Process().children() if done == 1 else []:
            if "pullwright.code.records" in " ".join(child.cmdline()):
                child.kill()

    code.progress = kill_parser
    assert await files_defining(code, "work") == ["a.py", "c.py"]
    assert await code.query(lambda index: index.chunks_containing("work b")) == [("b.py", 0)]


async def test_concurrent_queries_parse_each_file_once(codebase):
    code = codebase(FILES)
    assert await asyncio.gather(*(files_defining(code, "beta") for _ in range(5))) == [["b.py"]] * 5
    assert code.parsed == 3


async def test_a_data_folder_that_cannot_be_created_is_named_in_the_error(codebase, tmp_path):
    (tmp_path / "index").write_text("a file")
    with pytest.raises(PullwrightError, match="PULLWRIGHT_DATA_DIR"):
        await files_defining(codebase(FILES), "alpha")
