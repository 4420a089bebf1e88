import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pullwright.code.search import search
from pullwright.errors import PullwrightError
from pullwright.model.settings import ModelSettings
from tests.support.calculator import fake_token
from tests.support.cli import pullwright
from tests.support.repos import write

FILES = {
    "a.py": "def draw_circle(canvas, radius):\n    canvas.paint(radius, colour='red')\n",
    "b.py": "def send_letter(address, subject):\n    smtp.deliver(address, subject, attachments)\n",
    "c.py": "def erase_account(member):\n    database.purge(member.profile, member.history)\n",
}
QUERY = "delete a user"  # has no word in common with any file
TOPICS = (("draw", "shape"), ("letter", "mail"), ("erase", "delete"))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, self.headers["Authorization"], body))
        rows = [
            {"index": index, "embedding": [sum(word in text for word in topic) for topic in TOPICS]}
            for index, text in enumerate(body["input"])
        ]
        status, answer = self.server.fault or (200, {"data": rows[::-1]})
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.fault = [], None
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.settings = ModelSettings("small", server.url)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def texts(endpoint):
    sent, endpoint.seen = [text for _, _, body in endpoint.seen for text in body["input"]], []
    return sent


async def test_embeddings_find_what_words_cannot_and_words_still_count(codebase, endpoint):
    assert await search(codebase(FILES), QUERY) == []
    code = codebase(embeddings=endpoint.settings)
    [hit] = await search(code, QUERY)
    assert (hit.path, [each.name for each in hit.symbols]) == ("c.py", ["erase_account"])
    assert [hit.path for hit in await search(code, "delete the smtp attachments")] == ["b.py", "c.py"]


async def test_only_changed_chunks_are_embedded_again(codebase, endpoint, tmp_path):
    await search(codebase(FILES, endpoint.settings), QUERY)
    assert len(texts(endpoint)) == 4
    edited = {"a.py": "def draw_square(canvas, side):\n    canvas.paint(side, side)\n" + FILES["a.py"]}
    (tmp_path / "index/index.sqlite").unlink()
    await search(codebase(edited, endpoint.settings), QUERY)
    query, chunk = texts(endpoint)
    assert (query, "square" in chunk) == (QUERY, True)
    await search(codebase((), ModelSettings("another", endpoint.url)), QUERY)
    assert len(texts(endpoint)) == 5
    (tmp_path / "index/embeddings.sqlite").write_text("damaged" * 100)
    assert (await search(codebase((), endpoint.settings), QUERY))[0].path == "c.py"


async def test_chunks_are_embedded_again_when_the_vector_size_changes(codebase, endpoint):
    endpoint.fault = (200, {"data": [{"embedding": [1]}]})
    await search(codebase({"c.py": FILES["c.py"]}, endpoint.settings), QUERY)
    endpoint.fault = None
    assert [hit.path for hit in await search(codebase(FILES, endpoint.settings), QUERY)] == ["c.py"]


def test_the_endpoint_gets_its_own_key_and_no_secret_or_private_file(folder, endpoint):
    token, key = fake_token(), "key-" + "7" * 12
    private = {
        "customers.py": FILES["a.py"].replace("red", "hidden"),
        ".github/pullwright.yml": "exclude: [cust*]",
    }
    write(folder, FILES | private | {"d.py": f'def log_in_to_the_server():\n    use("{token}", retries)\n'})
    env = {
        "PULLWRIGHT_EMBEDDING_URL": endpoint.url,
        "PULLWRIGHT_EMBEDDING_MODEL": "small",
        "PULLWRIGHT_EMBEDDING_KEY": key,
        "OPENAI_API_KEY": "other-" + "8" * 12,
    }
    done = pullwright("search", "--repo", folder, "--format", "json", f"{QUERY} {token}", env=env)
    assert "c.py" in [entry["path"] for entry in json.loads(done.stdout)]
    assert {request[:2] for request in endpoint.seen} == {("/v1/embeddings", f"Bearer {key}")}
    sent = "".join(texts(endpoint)).replace(" ", "")
    assert "masked" in sent
    assert token[-10:] not in sent
    assert "hidden" not in sent


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ((404, {"error": {"message": "no such model"}}), "answered 404: no such model"),
        ((200, {"data": []}), "one vector per text"),
        ((200, {"data": [{"embedding": "text"}]}), "one vector per text"),
        ((200, "a page"), "endpoint's reply is not JSON"),
    ],
)
async def test_a_failing_endpoint_is_reported_and_search_falls_back_to_words(
    codebase, endpoint, caplog, fault, message
):
    endpoint.fault = fault
    code = codebase(FILES, endpoint.settings)
    with pytest.raises(PullwrightError, match=f"{message}.*PULLWRIGHT_EMBEDDING_URL"):
        await search(code, "circle", strict=True)
    assert [hit.path for hit in await search(code, "circle")] == ["a.py"]
    assert "Searching by words alone" in caplog.text


async def test_a_missing_onnx_extra_says_to_install_it_from_the_checkout(codebase, monkeypatch):
    """We publish no package, so one of our name on an index would be a stranger's."""
    monkeypatch.setitem(sys.modules, "pullwright.code.onnx", None)
    with pytest.raises(PullwrightError, match=r"pip install '\.\[onnx\]'"):
        await search(codebase(FILES, "local-model"), QUERY, strict=True)


@pytest.mark.heavy
def test_a_real_local_model_embeds_and_searches(folder):
    write(folder, FILES)
    env = {"PULLWRIGHT_EMBEDDING_MODEL": "Xenova/all-MiniLM-L6-v2"}
    for query, path in (QUERY, "c.py"), ("email someone", "b.py"):
        done = pullwright("search", "--repo", folder, "--format", "json", query, env=env)
        assert json.loads(done.stdout or "[{}]")[0].get("path") == path, done.stderr


@pytest.mark.heavy
def test_a_model_folder_without_a_model_is_an_error(folder):
    done = pullwright("search", "--repo", folder, "x", env={"PULLWRIGHT_EMBEDDING_MODEL": str(folder)})
    assert (done.returncode, "found no model.onnx" in done.stderr) == (2, True)
