"""Draws what the App posted, much as GitHub would."""

import re
from typing import Any

from rich.console import Console
from rich.markdown import Markdown
from rich.panel import Panel
from rich.text import Text

from pullwright import markdown_escape
from pullwright.text import count

# The little HTML that our posts hold, which the terminal's Markdown would drop with its text.
_HTML = (
    (re.compile(r"\A<!--.*-->$|^</?details>$", re.M), ""),
    (re.compile(r"^<summary>(.*)</summary>$", re.M), r"**\1**"),
    (re.compile(r"^<sub>(.*)</sub>$", re.M), r"*\1*"),
)


def display(posted: dict[str, Any]) -> None:
    console = Console()

    def draw(title: str, body: str, colour: str) -> None:
        for pattern, replacement in _HTML:
            body = pattern.sub(replacement, body)
        heading = Text(markdown_escape.plain(title), "bold")
        width = min(console.width, 100)
        console.print(
            Panel(Markdown(body), title=heading, title_align="left", border_style=colour, width=width)
        )

    for review in posted["reviews"]:
        draw("Review", review["body"], "blue")
        for comment in review["comments"]:
            draw(f"{comment['path']}:{comment['line']}", comment["body"], "yellow")
    for check in posted["check_runs"]:
        if check["conclusion"] != "skipped":
            output = check["output"]
            draw(f"Check: {check['conclusion']}", f"**{output['title']}**\n\n{output['summary']}", "magenta")
    for comment in posted["issue_comments"]:
        draw("Comment on the issue", comment["body"], "blue")
    for pull in posted["pull_requests"]:
        draw(f"Draft pull request: {pull['title']}", pull["body"], "green")
    console.print(f"{count(posted['api_requests'], 'API request')}, {posted['rejected_requests']} rejected.")
