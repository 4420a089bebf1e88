"""Checks that a sandboxed command runs with no capabilities and not as root."""

UNPRIVILEGED = "grep -E '^(Cap|NoNewPrivs)' /proc/self/status; echo uid $(id -u)"


def assert_unprivileged(result):
    facts = dict(line.split() for line in result.output.splitlines())
    assert {int(value, 16) for name, value in facts.items() if name.startswith("Cap")} == {0}
    assert facts["NoNewPrivs:"] == "1"
    assert facts["uid"] != "0"
