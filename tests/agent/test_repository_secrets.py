from pullwright.masking.secrets import MASK
from tests.rules.secret_examples import made_up, manifest
from tests.support.calculator import FILES
from tests.support.model_server import call, calls, text_of


async def test_a_secret_is_masked_where_only_part_of_its_file_is_shown(solve, server):
    seed, password = made_up(14), made_up(14)
    files = {
        "secret.yaml": manifest(f"stringData:\n  seed: {seed}\n"),
        "pod.yaml": f"env:\n  - name: DB_PASSWORD\n    value: {password}\n",
        "login.py": f"login('{password}')\nok = user.name=='bob2024'\n",
        "settings.py": "password = \"user.name=='bob2024'\"\n",
    }
    run = await solve(
        calls(
            call("run_command", command="grep seed secret.yaml; grep -n value pod.yaml"),
            call("grep", pattern="seed|value:", glob="*.yaml"),
            call("read_file", path="login.py"),
        ),
        files=FILES | files,
    )
    assert [result.count(MASK) for result in run.results[:3]] == [2, 2, 1]
    assert "ok = user.name=='bob2024'" in run.results[2]
    assert not [value for value in (seed, password) if value in text_of(server.requests[-1])]
