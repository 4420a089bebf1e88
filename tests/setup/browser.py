"""An HTTP client that goes through the setup page as a browser does, with its forms and cookies."""

import html
import json
import re

import httpx

from tests.simulator.manifest_flow import post


def field(page, name):
    return html.unescape(re.search(rf'name="{name}"[^>]* value="([^"]*)"', page.text)[1])


class SetupBrowser(httpx.Client):
    def __init__(self, served):
        self.link, self.url = served.wait_for(r"((http\S+)/setup\?token=\w+)\n").group(1, 2)
        super().__init__(base_url=self.url, trust_env=False, verify=False, follow_redirects=True, timeout=200)

    def enter(self):
        page = self.get(self.link)
        self.proof = field(page, "proof")
        return page

    def submit(self, step, **fields):
        return self.post(f"/setup/{step}", data={"proof": self.proof} | fields)

    def create_on(self, github):
        """Create the App on the simulator, and return the address that GitHub redirects back to."""
        page = self.submit("app", public_url=self.url, github_url=github.url)
        assert page.headers["Content-Security-Policy"].endswith(f"form-action 'self' {github.url}")
        self.manifest = json.loads(field(page, "manifest"))
        action = re.search(r'method="post" action="(http[^"]+)"', page.text)[1]
        return post(action, manifest=field(page, "manifest"), name="Ours <b>").headers["Location"]
