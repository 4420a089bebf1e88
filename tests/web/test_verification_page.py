"""The checks and commands of a verification, on a run's page."""

from pullwright.agent.state import Verification
from pullwright.verify.proof import CheckResult, CommandSource
from worker.store.run_context import RunContext, save_details


def test_checks_and_sources_are_shown_as_text(site, operator):
    verification = Verification(
        checks=[
            CheckResult(command="lint <b>", source="<i>.yml", state="not run", reason="it needs the network")
        ],
        commands=[CommandSource(kind="test", command="pytest", source="tox.ini")],
    )
    run_id = site.add_run()
    details = verification.model_dump(mode="json")
    site.do(lambda redis: save_details(RunContext(redis, run_id), verification=details))
    page = operator.get(f"/runs/{run_id}").text
    assert "<code>lint &lt;b&gt;</code>, from &lt;i&gt;.yml: it needs the network" in page
    assert "Test, from tox.ini: <code>pytest</code>" in page
