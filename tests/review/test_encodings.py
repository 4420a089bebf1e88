"""Sources in other encodings than UTF-8 are read, compared and edited like any other."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pullwright.agent.engines.builtin.document import TextDocument
from pullwright.code.codebase import Codebase
from pullwright.code.settings import IndexSettings
from pullwright.code.tools import ReadFileTool
from pullwright.config import RepoConfig
from pullwright.errors import UsageError
from pullwright.review.inputs import Change
from pullwright.review.placement import anchor_findings
from pullwright.text import decode
from tests.review.support import change_of, locations, numbered, prompts, run_review

CHINESE, JAPANESE, RUSSIAN = "计算以上两个数的和", "表の合計を計算する", "Считаем сумму чисел"
COMMENTS = {
    "gbk": CHINESE,
    "big5": "計算兩個數的和",
    "cp932": JAPANESE,
    "cp949": "합계를 계산한다",
    "cp1251": RUSSIAN,
    "cp1252": "Größe der Straße",
    "utf-8-sig": JAPANESE,
    "utf-16": CHINESE,
    "utf-16-le": RUSSIAN,
    "utf-16-be": CHINESE,
    "utf-32": JAPANESE,
}


def source(encoding, last="total = 0"):
    return f"{numbered(30)}# {COMMENTS[encoding]}\n{last}\n".replace("\n", "\r\n").encode(encoding)


@pytest.mark.parametrize("encoding", COMMENTS)
def test_one_comment_far_down_in_a_file_is_enough_to_detect_its_encoding(encoding):
    text = f"{numbered(20_000)}# {COMMENTS[encoding]}\n"
    assert decode(text.encode(encoding)) == text


@settings(deadline=None)
@given(
    st.sampled_from(["", "GIF89a", "%PDF-1.4", "# coding: gbk\n", '<meta charset="utf-16">', "\x1b[1m"]),
    st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")),
)
def test_utf_8_stays_as_it_is(start, text):
    assert decode((start + text).encode()) == start + text


async def test_the_model_and_the_rules_read_decoded_hunks(tmp_path, server):
    before = {f"{encoding}.py": source(encoding) for encoding in COMMENTS}
    after = {f"{encoding}.py": source(encoding, "total = eval(text)") for encoding in COMMENTS}
    change = await change_of(tmp_path, before, after)
    review = await run_review(change, server)
    sent = prompts(server)
    assert (review.status, review.reviewed) == ("complete", len(COMMENTS))
    assert sorted(locations(review)) == [(path, 32) for path in sorted(after)]
    code = Codebase.at(IndexSettings(tmp_path / "index"), change.repo, change.head, RepoConfig())
    for encoding, comment in COMMENTS.items():
        shown = sent.partition(f"## {encoding}.py\n")[2].partition("##")[0]
        assert f"31  # {comment}\n32 -total = 0\n32 +total = eval(text)" in shown and "value_5 " not in shown
        assert f"31\t# {comment}\n" in await ReadFileTool(path=f"{encoding}.py").answer(code, 10_000)
    # GitHub shows no diff of these, so a comment there would make it refuse the review.
    outside = anchor_findings(review.findings, change.files, RepoConfig().review).outside
    assert {each.path for each in outside} == {
        path for path in after if path.startswith(("utf-16", "utf-32"))
    }


async def test_utf_16_is_read_whatever_the_name(tmp_path, server):
    before = {"gone.reg": "[HKEY_GONE]\r\n".encode("utf-16"), "same.sql": "SELECT 1;\n"}
    after = {"gone.reg": None, "app.rc": f'CAPTION "{RUSSIAN}"\r\n'.encode("utf-16")}
    after["same.sql"] = before["same.sql"].encode("utf-16")
    review = await run_review(await change_of(tmp_path, before, after), server)
    assert (review.status, review.reviewed) == ("complete", 2)
    assert f'1 +CAPTION "{RUSSIAN}"' in prompts(server) and "1 -[HKEY_GONE]" in prompts(server)


def test_each_file_and_side_of_a_patch_has_its_own_encoding():
    def part(name, comment, old, new):
        header = f"--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n"
        return f"{header}-# {comment}\n".encode(old) + f"+# {comment}\n".encode(new)

    patch = part("a.py", CHINESE, "gbk", "utf-8") + part("b.py", RUSSIAN, "utf-8", "cp1251")
    texts = [line.text for file in Change.from_patch(patch).files for line in file.hunks[0].lines]
    assert texts == [f"# {CHINESE}"] * 2 + [f"# {RUSSIAN}"] * 2


@pytest.mark.parametrize("encoding", COMMENTS)
def test_an_edit_is_written_in_the_file_s_encoding(encoding):
    document, line = TextDocument("a.py", source(encoding)), f"label = '{COMMENTS[encoding]}'"
    document.replace("total = 0", line)
    assert document.data == source(encoding, line)


def test_a_character_with_two_codes_keeps_the_one_that_it_had():
    both = b"\xed\x40\xfa\x5c"
    assert len(set(both.decode("cp932"))) == 1
    data = source("cp932").replace(b"total", both + b" total " + both) + both
    document = TextDocument("a.py", data)
    document.replace("total", "sum")
    assert document.data == data.replace(b"total", b"sum")


@pytest.mark.parametrize("encoding", ["cp932", "cp1251"])
def test_a_character_that_the_encoding_lacks_is_refused(encoding):
    with pytest.raises(UsageError, match=rf"a.py is in {encoding}, which cannot hold '\\xe9'"):
        TextDocument("a.py", source(encoding)).replace("total", "café")


@pytest.mark.parametrize("data", [b"a = 1\n", b"a = '\x1b\x7f'\n" + b"b = 2\n" * 50])
def test_what_is_added_to_ascii_is_utf_8(data):
    document = TextDocument("a.py", data)
    document.insert(0, "# é")
    assert document.data == "# é\n".encode() + data
