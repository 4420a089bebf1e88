"""Constants and small helpers that several scenario modules share."""

import psutil

from tests.support.calculator import FILES, reviewed
from tests.support.model_server import request_kind
from tests.support.needs import need_program
from tests.support.polling import until

BRANCH = "agent/1-adding-is-wrong"  # the agent's branch for the issue that `Project.label_issue` opens
CONFIG = ".github/pullwright.yml"
EVAL = {"run.py": "def run(text):\n    return eval(text)\n"}  # a change that the security rules report
# The calculator with one grep as its test, which is cheaper for scenarios that are not about tests.
FAST_FILES = {
    CONFIG: "review:\n  reproduce: false\nagent:\n  test: grep -q + calc.py\n",
    "calc.py": FILES["calc.py"],
}


def prepare_for_agent(app):
    """Reset the model and make its reviews find nothing, so that a script holds only the agent's replies."""
    need_program("bwrap", "bubblewrap")
    app.model.reset()
    app.model.handlers["review"] = lambda _: reviewed()


def with_agent_config(*lines, files=FAST_FILES):
    """Return `files`, with these lines added to the config's `agent` section."""
    return files | {CONFIG: files[CONFIG] + "".join(f"  {line}\n" for line in lines)}


def agent_requests(app):
    """Return the model requests of the agent's loop."""
    return [request for request in app.model.requests if not request_kind(request)]


def wait_for_agent_requests(app, count):
    until(lambda: len(agent_requests(app)) >= count, 120)


def bot_comments(issue):
    """Return the text of the App's comments, oldest first."""
    return [comment.body for comment in issue.comments if comment.user.endswith("[bot]")]


def git_pushes(app):
    return [sent for sent in app.github.git_requests if sent.service == "git-receive-pack"]


def github_writes(app):
    """Return the App's pushes, and the paths of its API requests that could change something."""
    paths = [sent.path for sent in app.github.requests if sent.method != "GET"]
    return [path for path in paths if not path.endswith("/access_tokens")] + git_pushes(app)


def kill_worker(app):
    """Kill the App's one worker. Its supervisor starts another."""
    children = (child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE)
    (worker,) = [
        child
        for child in children
        if child.cmdline()[-1:] == ["worker"] and app.stack.redis_url in child.environ().values()
    ]
    worker.kill()
