"""The shell steps around a Python project's setup, which provide what its commands take for granted."""

import re
import shlex

from pullwright.sandbox.base import WORKSPACE, read_inside_script
from pullwright.sandbox.languages.base import DEPENDENCIES
from pullwright.sandbox.languages.python.install import PIP_INSTALL, VENV, has_manifest
from pullwright.sandbox.languages.python.runners import LOAD_HOOKS
from pullwright.sandbox.tree import MAKEFILE_NAMES, SourceTree, first_match, get_table

# Our launchers for package managers and nox. They come before any copy that setup puts in the venv.
LAUNCHERS = f"{DEPENDENCIES}/launchers"
# The venv as it was before the checks' tools went in. The build and the tests get it in the venv's place.
TEST_VENV = f"{DEPENDENCIES}/test-venv"
# Hard links take no room, and installers replace a file rather than write to it. An image may lack `cp`.
_LINK_TREE = """import os, shutil, sys
def link(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
shutil.copytree(sys.argv[1], sys.argv[2], symlinks=True, copy_function=link)
"""
KEEP_TEST_VENV = shlex.join([f"{VENV}/bin/python", "-I", "-S", "-c", _LINK_TREE, VENV, TEST_VENV])
_TOOLS = {
    "uv": r"uvx?",
    "poetry": "poetry",
    "pdm": "pdm",
    "pipenv": "pipenv",
    "hatch": "hatch (?:run|test|env)",
    "nox": "nox",
}
_REQUIREMENTS = {"pdm": "pdm 'hishel<2'"}  # PDM allows hishel 2, but fails with it
_MAX_CALLED_FILES = 20
_UV_RUN = re.compile(r"(?<![\w./-])uv run ([^\n;&|]*)")
_UV_DEPENDENCY_OPTION = re.compile(
    r"(?<!\S)(?:--(?:group|only-group|extra|with|with-requirements)[= ][^\s$`\\]+"
    r"|--all-(?:extras|groups))(?!\S)"
)
_HATCH_CALL = re.compile(r"(?<![\w./-])hatch (?:(test)\b|run (?:[+-]\S+ )*([\w.-]+:)?)")


def create_venv_step(tree: SourceTree) -> str:
    """Create the venv without pip, which takes no time. A project with nothing to install needs none."""
    lines = [*([tree.sandbox_path("src")] if tree.has_folder("src") else []), LOAD_HOOKS]
    write_paths = f"printf '%s\\n' {shlex.join(lines)} >workspace.pth"
    return f"(python3 -m venv --without-pip {VENV} && cd {VENV}/lib/python*/site-packages && {write_paths})"


def with_called_files(tree: SourceTree, commands: str) -> str:
    """Return the commands, followed by the text of the Makefile, noxfile and shell scripts that they call."""
    names = re.findall(r"(?<![^\s(])(?:\./)?(\w[\w.-]{0,50}(?:/\w[\w.-]{0,50}){0,3})(?!\S)", commands)
    scripts = [name for name in dict.fromkeys(names) if re.match(r"#!.*sh\b", tree.text(name)[:100])]
    makefiles = MAKEFILE_NAMES if re.search(r"\bg?make\b", commands) else ()
    text = "\n".join([commands, *map(tree.text, [*scripts[:_MAX_CALLED_FILES], *makefiles])])
    text = re.sub(r"(?m)^[ \t]*#.*", "", text)
    return f"{text}\n{tree.text('noxfile.py')}" if _names_tool(text, "nox") else text


def steps_before_setup(tree: SourceTree, commands: str) -> list[str]:
    """Return the steps that install pip and the other tools that the commands call."""
    steps = []
    tools = [name for name in _TOOLS if _names_tool(commands, name)]
    if tools or has_manifest(tree) or re.search(r"\bpip3?\b", commands):
        steps.append("python -m ensurepip --default-pip >/dev/null")
    if re.search(r"(?<!uv )\bpip3? install .{0,5000}--group\b|[\"']--group", commands):
        steps.append(f"{PIP_INSTALL} --quiet 'pip>=25.1'")
    steps += [step for name in tools for step in _install_tool_steps(name)]
    # Package managers would have made this folder, were they not told to use our venv.
    if tools and ".venv/bin" in commands and not re.search(r"-m\s*venv|virtualenv ", commands):
        steps.append(f"{{ test -e .venv || ln -s {VENV} .venv; }}")
    return steps


def steps_after_setup(tree: SourceTree, commands: str) -> list[str]:
    """Return the steps that install what `uv run` and Hatch would later, and make the project editable."""
    steps = []
    for call in _UV_RUN.finditer(commands):
        if options := _UV_DEPENDENCY_OPTION.findall(call[1]):
            words = [word.strip("'\"") for option in options for word in option.split(" ")]
            frozen = ["--frozen"] if tree.has("uv.lock") else []
            steps.append(shlex.join(["uv", "run", *frozen, *words, "true"]))
    for is_test, environment in _HATCH_CALL.findall(commands):
        steps.append(f"{PIP_INSTALL} -e .")  # Hatch does this only for an environment that it creates
        steps.append("hatch test --version" if is_test else f"hatch run {environment}true")
    # The command that needs one of these reports what is missing, if it ever runs.
    tolerated = [f"{step} || true" for step in dict.fromkeys(steps)]
    # The script's whole text, comments too, becomes part of the dependency cache's key.
    script = read_inside_script("editable.py")
    return [
        *tolerated,
        shlex.join([f"{VENV}/bin/python", "-I", "-c", script, WORKSPACE, _project_name(tree)]),
    ]


def _names_tool(commands: str, name: str) -> bool:
    # A noxfile has the name in quotes.
    return bool(re.search(rf"""(?<![\w./-])(?:{_TOOLS[name]})(?![^\s"');])""", commands))


def _install_tool_steps(name: str) -> list[str]:
    """Install a tool in a venv of its own, so that its dependencies never meet the project's."""
    own, launcher = f"{DEPENDENCIES}/{name}", f"{LAUNCHERS}/{name}"
    script = read_inside_script("nox_launcher.py" if name == "nox" else "python_manager.py")
    text = shlex.quote(f"#!{own}/bin/python -I\n{script}")
    steps = [
        f"python -m venv --without-pip {own}",
        f"python -m pip --python {own}/bin/python install --quiet {_REQUIREMENTS.get(name, name)}",
        f"mkdir -p {LAUNCHERS} && printf %s {text} >{launcher} && chmod +x {launcher}",
    ]
    return [*steps, f"ln -s {own}/bin/uvx {LAUNCHERS}/"] if name == "uv" else steps


def _project_name(tree: SourceTree) -> str:
    """Return the name of the project's package, or an empty string if it has none that can be read."""
    pyproject = tree.toml("pyproject.toml")
    name = (get_table(pyproject, "tool", "poetry") | get_table(pyproject, "project")).get("name")
    in_setup_cfg = first_match(r"^name *= *([\w.-]+)", tree.text("setup.cfg"))
    in_setup_py = first_match(r"""(?:^ *|setup\()name *= *["']([\w.-]+)["']""", tree.text("setup.py"))
    return re.sub(r"[^\w.-]", "", str(name or in_setup_cfg or in_setup_py or ""))[:200]
