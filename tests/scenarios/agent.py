"""What the agent's scenarios share."""

import psutil

from tests.support.calculator import FILES, reviewed
from tests.support.model_server import request_kind
from tests.support.needs import need_program
from tests.support.polling import until

BRANCH = "agent/1-adding-is-wrong"
CONFIG = ".github/pullwright.yml"


def prepare(app):
    """The model finds nothing when it reviews, so a script holds only the agent's own replies."""
    need_program("bwrap", "bubblewrap")
    app.model.reset()
    app.model.handlers["review"] = lambda _: reviewed()


def turns(app):
    """The requests of the agent's loop."""
    return [request for request in app.model.requests if not request_kind(request)]


def configured(*lines):
    return FILES | {CONFIG: FILES[CONFIG] + "".join(f"  {line}\n" for line in lines)}


def posts(issue):
    """The App's comments, oldest first."""
    return [comment.body for comment in issue.comments if comment.user.endswith("[bot]")]


def pushes(app):
    return [sent for sent in app.github.git_requests if sent.service == "git-receive-pack"]


def asked(app, requests):
    """Wait until the model has had this many."""
    until(lambda: len(turns(app)) >= requests, 120)


def kill_worker(app):
    children = (child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE)
    (worker,) = [
        child
        for child in children
        if child.cmdline()[-1:] == ["worker"] and app.stack.redis_url in child.environ().values()
    ]
    worker.kill()
