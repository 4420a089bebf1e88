"""Which container image is chosen, and which a repository may ask for."""

import pytest

from pullwright.errors import UsageError
from pullwright.sandbox.settings import ContainerSettings, image_candidates
from pullwright.settings import load_settings

HUB = "docker.io/library"
DIGEST = "@sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("toolchains", "expected"),
    [
        ({"python": "3.12", "node": "20"}, [f"{HUB}/python:3.12", f"{HUB}/python:3"]),
        ({"make": None, "node": None}, [f"{HUB}/node:lts"]),
        ({"go": "1"}, [f"{HUB}/golang:1"]),
        ({"java": "17"}, [f"{HUB}/maven:3-eclipse-temurin-17", f"{HUB}/maven:3-eclipse-temurin-21"]),
        ({"dotnet": None}, ["mcr.microsoft.com/dotnet/sdk:8.0"]),
        ({"ruby": f"3{DIGEST}"}, [f"{HUB}/ruby:3"]),
        ({}, [f"{HUB}/buildpack-deps:stable"]),
    ],
)
def test_the_image_follows_the_leading_toolchain(toolchains, expected):
    assert image_candidates(ContainerSettings(), toolchains, None) == expected


def test_the_operators_images_replace_the_public_ones(monkeypatch):
    monkeypatch.setenv("PULLWRIGHT_SANDBOX_IMAGES", "python=own.test/py:{version}, default=own.test/all")
    settings = load_settings().sandbox_settings().container
    assert image_candidates(settings, {"python": "3.9"}, None) == ["own.test/py:3.9", "own.test/py:3"]
    assert image_candidates(settings, {"rust": "1.80"}, None) == ["own.test/all"]
    assert image_candidates(settings, {}, "own.test/py:old") == ["own.test/py:old"]
    with pytest.raises(UsageError, match=r"Choose from own\.test/py, own\.test/all, or ask"):
        image_candidates(settings, {}, "rust:1")


@pytest.mark.parametrize(
    ("pattern", "allowed", "refused"),
    [
        (None, "python:3.9-slim", "someone/python:3.9"),
        (None, f"docker.io/library/node{DIGEST}", "other.test/library/node"),
        ("python", "docker.io/python:3", "python-more"),
        ("python:3.*", "python:3.12", f"python:3.12{DIGEST}"),
        ("python:3.12", "python:3.12", "python"),
        (f"python:3{DIGEST}", f"python{DIGEST}", "python:3"),
        ("own.test/ci/*", "own.test/ci/a/b:1", "own.test/cider"),
        ("*.own.test/*", "eu.own.test/a", "other.test/x.own.test/a"),
        ("own.test:5000/a", "own.test:5000/a:1", "own.test/a"),
    ],
)
def test_a_repository_chooses_within_the_operators_list(monkeypatch, pattern, allowed, refused):
    monkeypatch.setenv("PULLWRIGHT_SANDBOX_ALLOWED_IMAGES", pattern or "")
    settings = load_settings().sandbox_settings().container
    [chosen] = image_candidates(settings, {"go": None}, allowed)
    assert chosen.endswith(allowed.rpartition("/")[2])
    with pytest.raises(UsageError, match=r"not allowed here.*PULLWRIGHT_SANDBOX_ALLOWED_IMAGES"):
        image_candidates(settings, {}, refused)


@pytest.mark.parametrize("image", ["--privileged", "oci-archive:/etc/a", "a b", "a/../b", "Python", "a\n"])
def test_text_that_is_not_an_image_name_is_refused(image):
    with pytest.raises(UsageError, match="not the name of an image"):
        image_candidates(ContainerSettings(allowed=["*"]), {}, image)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"IMAGES": "pyton=python:3"}, "SANDBOX_IMAGES: 'pyton=python:3' must be TOOLCHAIN=IMAGE"),
        ({"IMAGES": "python=python:{v}"}, "must be TOOLCHAIN=IMAGE"),
        ({"ALLOWED_IMAGES": "https://own.test"}, "SANDBOX_ALLOWED_IMAGES: .* must be an image's name"),
        ({"CPUS": "0"}, "SANDBOX_CPUS"),
        ({"ENGINE": "lxc"}, "SANDBOX_ENGINE: .*'docker' or 'podman'"),
        ({"RUNTIME": "runsc", "": "bubblewrap"}, "RUNTIME needs PULLWRIGHT_SANDBOX=container"),
    ],
)
def test_an_invalid_setting_is_named_in_the_error(monkeypatch, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(f"PULLWRIGHT_SANDBOX_{name}".rstrip("_"), value)
    with pytest.raises(UsageError, match=cause):
        load_settings().sandbox_settings()
