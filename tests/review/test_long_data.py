"""Long data is left out of what the model reads, and code never is."""

import base64
import json
import random

import pytest

from pullwright.review.inputs import Change
from pullwright.text import ELIDED, elide
from tests.review.support import answer, change_of, prompts, raw_finding, run_review

NOISE = random.Random(1).randbytes(3000)
BASE64 = base64.b64encode(NOISE).decode()
DATA = {
    "base64": BASE64,
    "base64url": base64.urlsafe_b64encode(NOISE).decode(),
    "data URI": f"data:font/woff2;base64,{BASE64}",
    "escaped line breaks": base64.encodebytes(NOISE).decode().replace("\n", "\\n"),
    "hexadecimal": NOISE.hex(),
    "byte array": ", ".join(f"0x{byte:02x}" for byte in NOISE),
    "escaped bytes": "".join(f"\\x{byte:02x}" for byte in NOISE),
    "coordinates": str([[byte / 7, -byte] for byte in NOISE]),
    "SVG path": "M12 .5c-6.6 0-12 5.4-12 12a1.2 3 0 01-.8.6zm4 1h2v-3e-2" * 90,
    "padding": " " * 5000,
}
CODE = {
    "minified": "function a(b){return b?c[1]:d(2,3)}" * 200,
    "a sum": "+".join(f"value{n}" for n in range(900)),
    "a sum of constants": "+".join(f"MAX_{n}" for n in range(900)),
    "names like an SVG path": "f('x',M1," + ",".join(f"a{n}" for n in range(900)) + ")",
    "assignments": "=".join(["isAdminUser"] * 300),
    "calls on numbers": ";".join(f"a({n},{n})" for n in range(900)),
    "brackets alone": "[+!+[]]+" * 900,
}


@pytest.mark.parametrize("data", DATA.values(), ids=DATA)
def test_data_is_left_out_and_the_code_around_it_is_kept(data):
    shown = elide(f'draw("{data}", eval(x));')
    assert ELIDED in shown and len(shown) < 120
    assert shown.startswith('draw("') and shown.endswith('", eval(x));')


@pytest.mark.parametrize("code", CODE.values(), ids=CODE)
def test_code_is_never_left_out(code):
    assert elide(code) == code


def test_code_between_two_runs_of_data_is_kept():
    assert "=admin=true;" in elide(f"{BASE64}=admin=true;{BASE64}")


async def test_a_long_line_of_code_is_shown_whole_in_a_small_window(tmp_path, server):
    calls = [f"call{n}(x);" for n in range(2000)]
    fixture = json.dumps([{"name": f"user{n}"} for n in range(1000)])
    change = await change_of(tmp_path, {}, {"bundle.js": "".join(calls), "users.json": fixture})
    review = await run_review(change, server, context=8192)
    sent = prompts(server)
    assert (review.status, review.reviewed) == ("complete", 2)
    assert all(call in sent for call in calls) and "user999" in sent


async def test_a_table_of_numbers_is_shortened_up_to_the_next_code(tmp_path, server):
    rows = "    0x01, 0x02, 0x03, 0x04,\n" * 500
    table = f"char logo[] = {{\n{rows}    system(argv[1]), 0x05,\n{rows}}};\n"
    await run_review(await change_of(tmp_path, {}, {"logo.c": table}), server)
    assert "502 +    system(argv[1])" in prompts(server) and prompts(server).count("0x04") < 100


async def test_a_file_with_an_embedded_image_does_not_count_as_minified_later(tmp_path, server):
    icon = f"export const icon = '{BASE64}';\n"
    await run_review(
        await change_of(tmp_path, {"icon.js": icon}, {"icon.js": icon + "show(icon);\n"}), server
    )
    assert "2 +show(icon);" in prompts(server)


async def test_no_suggestion_replaces_a_line_that_was_not_shown_whole(tmp_path, server):
    change = await change_of(tmp_path, {}, {"a.js": f"let a = '{BASE64[:400]}';\nlet b = 1;\n"})
    first = raw_finding("a.js", 1, title="Never reassigned", suggestion="const a = '...';")
    server.script(answer(first, raw_finding("a.js", 2, category="style", suggestion="const b = 1;")))
    review = await run_review(change, server, refute=False)
    assert {each.line: each.suggestion for each in review.findings} == {1: None, 2: "const b = 1;"}


async def test_overlapping_hunks_of_a_patch_keep_their_own_text(server):
    commit = "commit {}\n\n--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-{}\n+{}\n"
    patch = commit.format("1" * 40, "a = 1", "b = 2") + commit.format("2" * 40, "c = 3", "d = 4")
    await run_review(Change.from_patch(patch.encode()), server)
    assert "1 -a = 1\n1 +b = 2" in prompts(server) and "1 -c = 3\n1 +d = 4" in prompts(server)
