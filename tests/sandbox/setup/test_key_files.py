"""Key and .env files in test folders: present in the sandbox, with their secrets masked in all output."""

import base64
import random
from contextlib import closing

import pytest

from app.progress import show_progress
from pullwright.agent.workspace import ChangeReverted
from pullwright.config import AgentConfig, RepoConfig
from pullwright.errors import UsageError
from pullwright.git.local import LocalRepository
from pullwright.masking.key_files import KnownSecrets, MaskedStream, find_candidates
from pullwright.privacy import describe_absent_keys, is_key_fixture
from pullwright.sandbox.base import Echo
from pullwright.sandbox.setup import key_files
from pullwright.sandbox.setup.checkouts import Checkouts
from tests.sandbox.support import edit
from tests.support.repos import commit, git, write

NODE = {"package.json": "{}"}
RANDOM = base64.b64encode(random.Random(1).randbytes(1200)).decode()
VALUE, BODY = RANDOM[:24], RANDOM[100:]
LINES = [BODY[start : start + 64] for start in range(0, len(BODY), 64)]
KEY = "\n".join(["-----BEGIN " + "PRIVATE KEY-----", *LINES, "-----END " + "PRIVATE KEY-----\n"])


def masker(name, content):
    secrets = KnownSecrets()
    for candidate in find_candidates(name, content if isinstance(content, bytes) else content.encode()):
        secrets.add(candidate.text)
    return secrets


def test_folders_of_tests_and_their_data_are_told_from_others():
    folders = (
        "test tests a/spec __tests__ fixtures __fixtures__ pkg/testdata test-data App.Tests src/androidTest"
    )
    assert all(is_key_fixture(f"{folder}/deep/.env") for folder in folders.split())
    others = (
        ".env test.env latest/.env contest/a.key config/test.pem testimonials/.env inspect/.env tests/a.py"
    )
    assert not any(map(is_key_fixture, others.split()))


@pytest.mark.parametrize(
    ("name", "content", "secret"),
    [
        (".env", f"ANY={VALUE}", VALUE),
        (".env", "export DB_PASS = 'otter' # note", "otter"),
        (".env", "GREETING=planted_words", "planted_words"),
        (".env", "PIN=482913", "482913"),
        (".env", "ACCOUNT=4929175803641127", "4929175803641127"),
        (".env", "# OLD_TOKEN=walrus7", "walrus7"),
        (".env", "URL=postgres://app:w4lrus@localhost:5432/app", "w4lrus"),
        (".env", "HOOK=https://example.invalid/hooks/T0a9Zk3Qx7Lm2", "T0a9Zk3Qx7Lm2"),
        (".env", f'LINES="first\n{VALUE}\nlast"', VALUE),
        (".env", 'K="' + KEY.replace("\n", "\\n") + '"', LINES[3]),
        (".env", "A=1\r\nTOKEN=walrus7\r\n".encode("utf-16"), "walrus7"),
        (".env", "TOKEN=walrus7\n".encode("utf-8-sig"), "walrus7"),
        ("a.pem", KEY.replace("\n", "\r\n"), LINES[-1]),
        ("a.key", "0f3a9c1be2d4478a", "0f3a9c1be2d4478a"),
        ("a.p12", base64.b64decode(RANDOM), RANDOM[76:152]),
        (".netrc", "machine a login b password walrus", "walrus"),
        (".pgpass", "localhost:5432:app:app:walrus", "walrus"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_secrets_are_masked_wherever_they_are_printed(name, content, secret):
    assert masker(name, content).mask(f"got <{secret}>") == "got <[masked]>"


def test_parts_of_a_secret_are_masked():
    mask = masker(".env", f"A={VALUE}\nPASSWORD=correct horse battery\nB='{KEY}'").mask
    assert mask(f"'{VALUE[:10]}...{VALUE[-12:]}'") == "'[masked]...[masked]'"
    assert mask("orrect horse ba, but a correct battery") == "[masked], but a correct battery"
    assert {mask(BODY[start : start + 8]) for start in range(len(BODY) - 8)} == {"[masked]"}


def test_ordinary_values_are_left_alone():
    text = (
        "COLOUR=blue\nDEBUG=true\nNODE_ENV=development\nPORT=8080\nHOST=127.0.0.1\nPASSWORD=password\n"
        "URL=postgres://postgres:postgres@localhost:5432/app_test\nUSE_AUTH=false\nLANG=en_US.UTF-8\n"
        "TOKEN=${OTHER}\nTOKEN_TTL=3600\nDAY=2024-01-31\n# A comment about the settings\n"
    )
    assert masker(".env", text).mask(text) == text
    assert masker(".env", "PASSWORD=otter").mask("test_otters, spotter") == "test_otters, spotter"


def test_a_stream_is_masked_however_it_is_split():
    shown = []
    stream = MaskedStream(masker(".env", f"A={VALUE}"), shown.append)
    for byte in b"\xff\n" + f"é {VALUE}".encode():
        stream.write(bytes([byte]))
    stream.close()
    assert b"".join(shown) == b"\xff\n" + "é [masked]".encode()


def test_the_warning_names_a_bounded_number_of_files():
    warning = describe_absent_keys(["a\nb.key", *(f"{number}.pem" for number in range(30))])
    assert "sandbox: a\\nb.key, 0.pem, " in warning and "8.pem and 21 more. " in warning


async def test_fixtures_are_present_and_masked_in_results_echo_and_progress(project, capsys):
    test = (
        "import pathlib, unittest\nvalue = pathlib.Path('tests/.env').read_text().split()[0][2:]\n"
        "class T(unittest.TestCase): pass\n"
        "setattr(T, f'test_{value[:12]}', lambda self: self.fail(f'{value} single_quotes'))\n"
    )
    files = {"tests/.env": f"A={VALUE}\nB=single_quotes\n", "tests/certs/a.key": KEY, "test_a.py": test}
    repo = project(files | {".env": "A=1"}, setup="cat tests/.env", test="python -m unittest")
    echoed = []
    with (
        show_progress(),
        closing(await repo.open()) as checkouts,
    ):
        async with checkouts.fresh_copy(git(repo.clone, "rev-parse", "HEAD")) as copy:
            command = "git status --short; ls -A; sed -n 5p tests/certs/a.key; cut -c-14 tests/.env >&2"
            result = await copy.run(command, echo=Echo(echoed.append, echoed.append))
            run = await copy.test()

    assert checkouts.base.setup.output == "A=[masked]\nB=single_quotes\n"
    expected = {".git", "test_a.py", "tests", "[masked]", "A=[masked]", "B=single_quote"}
    assert set(result.output.split()) == set(b"".join(echoed).decode().split()) == expected
    ((name, failure),) = run.failures.items()
    assert name.endswith("test_[masked]") and "[masked] single_quotes" in failure.message
    shown = capsys.readouterr().err + run.model_dump_json()
    assert "A=[masked]" in shown and VALUE[:8] not in shown and LINES[3][:8] not in shown
    assert "kept out of the sandbox: .env. " in checkouts.absent_key_warnings[0]


async def test_uncommitted_and_excluded_fixtures_stay_absent(project, scratch, sandbox):
    names = "kept", "edited", "excluded"
    clone = project(NODE | {f"tests/{name}.env": f"A={name}_before" for name in names}).clone
    write(clone, {f"tests/{name}.env": f"A=planted {name}" for name in ("edited", "new", "staged")})
    write(clone, {"tests/listed.env": "A=2"})
    git(clone, "add", "tests/staged.env")
    write(scratch / "unborn", NODE | {"tests/new.env": "A=planted"})
    git(scratch / "unborn", "init")
    agent = AgentConfig(setup="", test_keys=["listed.env"])
    config = RepoConfig(exclude=["excluded.env"], agent=agent)

    async def look(clone):
        local, folder = await LocalRepository.open(clone), scratch / f"run-{clone.name}"
        repo = await local.borrow(folder / "git")
        tree = await local.working_tree(repo)
        with closing(await Checkouts.open(repo, tree, config, sandbox, folder)) as checkouts:
            async with checkouts.fresh_copy(tree, committed=True) as copy:
                result = await copy.run(
                    "ls tests 2>&-; git cat-file --batch-all-objects --batch | grep -ac planted"
                )
                assert "edited_before" not in (await copy.run("git log -p")).output
            return result.output.split(), checkouts.absent_key_warnings

    absent = describe_absent_keys(["tests/edited.env", "tests/new.env", "tests/staged.env"])
    assert await look(clone) == (["kept.env", "listed.env", "0"], [absent])
    assert await look(scratch / "unborn") == (["0"], [describe_absent_keys(["tests/new.env"])])


async def test_the_agent_cannot_read_change_or_copy_a_fixture(project):
    repo = project(NODE | {"tests/.env": f"A={VALUE}\n", "tests/a.key": KEY}, setup="")
    with closing(await repo.workspace()) as workspace:
        with pytest.raises(UsageError, match="private"):
            workspace.resolve("tests/.env")
        assert await workspace.mask(VALUE) == "[masked]"
        await edit(workspace, {"tests/.env": "A=2", "tests/a.key": None})
        assert workspace.changes == []
        with pytest.raises(ChangeReverted, match=r"notes\.txt would hold a secret"):
            await edit(workspace, {"notes.txt": VALUE})
        assert not (workspace.root / "notes.txt").exists()


@pytest.mark.parametrize("sizes", [[1100], [600, 600]])
async def test_key_files_that_are_too_large_to_mask_reach_no_sandbox(project, monkeypatch, sizes):
    monkeypatch.setattr(key_files, "_MAX_KEY_BYTES", 1000)
    keys = {f"tests/{number}.key": RANDOM[number:][:size] for number, size in enumerate(sizes)}
    repo = project(NODE, setup="")
    with closing(await repo.open()) as checkouts:
        added = {path: text.encode() for path, text in keys.items()}
        tree = await checkouts.repo.with_files(git(repo.clone, "rev-parse", "HEAD"), added)
        with pytest.raises(UsageError, match=r"tests/\d\.key.*`exclude`"):
            async with checkouts.fresh_copy(tree):
                pass
    commit(repo.clone, keys)
    with pytest.raises(UsageError, match=r"tests/\d\.key.*`exclude`"):
        await repo.open()
