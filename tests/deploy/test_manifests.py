"""The deployment files: systemd's own check, and their agreement with the program."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from pullwright.settings import Settings, env_name
from tests.support.needs import ROOT, need_program

DEPLOY = ROOT / "deploy"


@pytest.mark.heavy
def test_the_systemd_unit_verifies(tmp_path):
    unit = tmp_path / "pullwright.service"
    text = (DEPLOY / "systemd" / unit.name).read_text()
    unit.write_text(text.replace("/opt/pullwright/bin", str(Path(sys.executable).parent)))
    done = subprocess.run([need_program("systemd-analyze", "systemd"), "verify", unit], capture_output=True)
    # An unknown key is only a warning, and the machine's other units may draw some too.
    assert (done.returncode, unit.name.encode() in done.stderr) == (0, False), done.stderr


def test_every_setting_that_is_named_exists():
    files = [path for path in DEPLOY.rglob("*") if path.is_file() and path.name != ".env"]
    files += [ROOT / "docs/deployment.md", ROOT / "docs/security.md"]
    named = {name for path in files for name in re.findall(r"PULLWRIGHT_\w+", path.read_text("latin-1"))}
    assert named
    assert named <= {env_name(field) for field in Settings.model_fields}


def test_compose_unconfines_only_the_workers_and_publishes_only_caddy():
    services = yaml.safe_load((DEPLOY / "compose/compose.yaml").read_text())["services"]
    assert [name for name, service in services.items() if "unconfined" in str(service)] == ["worker"]
    ports = [(name, port) for name, service in services.items() for port in service.get("ports", [])]
    assert {name for name, port in ports if not port.startswith("127.0.0.1:")} == {"caddy"}
    assert all(service["cap_drop"] == ["ALL"] and service["read_only"] for service in services.values())


def test_kubernetes_uses_every_file_and_unconfines_only_the_workers():
    files = {
        path.name: list(yaml.safe_load_all(path.read_text())) for path in DEPLOY.glob("kubernetes/*.yaml")
    }
    (kustomization,) = files.pop("kustomization.yaml")
    assert sorted(kustomization["resources"]) == sorted(files)
    assert [name for name, objects in files.items() if "Unconfined" in str(objects)] == ["workers.yaml"]
