"""Follows the steps of one job, as a Linux runner would for a pull request."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pullwright.config import Service
from pullwright.sandbox.base import WORKSPACE
from pullwright.sandbox.recipes.roles import Role
from pullwright.sandbox.recipes.workflows.actions import (
    action_effect,
    built_in_service,
    image_versions,
    toolchain_version,
)
from pullwright.sandbox.recipes.workflows.limits import TooComplex, check_size
from pullwright.sandbox.recipes.workflows.matrix import (
    Entry,
    known_value,
)
from pullwright.sandbox.recipes.workflows.operations import CommandResolver, Operation
from pullwright.sandbox.recipes.workflows.script import ScriptReader, resolve_path
from pullwright.sandbox.recipes.workflows.words import UNKNOWN_TEXT, Variables
from pullwright.sandbox.tree import ROOT, SourceTree, is_under
from pullwright.workflows.expressions import UNKNOWN, PartialObject, interpolate_text, may_be_true
from pullwright.workflows.files import (
    UnreadableWorkflow,
    Workflow,
    as_dict,
    as_list,
    load_document,
)

_MAX_NESTING = 5  # of local actions
_MAX_TEXT_LENGTH = 100_000
RUNNER_VARIABLES = {
    "CI": "true",
    "GITHUB_ACTIONS": "true",
    "GITHUB_EVENT_NAME": "pull_request",
    "GITHUB_WORKSPACE": WORKSPACE,
    **dict.fromkeys(("GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STEP_SUMMARY"), "/dev/null"),
    "RUNNER_OS": "Linux",
    "RUNNER_ARCH": "X64",
    "RUNNER_TEMP": "/tmp",
}


@dataclass
class JobRun:
    """What one job does for one entry of its matrix."""

    source: str
    key: str  # in `jobs`, after those of the jobs that call its workflow
    title: str  # all its names
    workflow: Workflow  # the one that the event starts
    event: str | None  # None if neither a pull request nor a push starts it
    entry: Entry
    resolver: CommandResolver
    is_optional: bool = False  # it may fail, or it runs only on request
    operations: list[Operation] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    services: dict[str, Service] = field(default_factory=dict)  # by their host names in CI
    service_env: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    has_installing_action: bool = False
    uses_other_code: bool = False  # it checks out another repository


@dataclass
class StepReader:
    """Follows the steps of one job, and records in `run` what they do."""

    definitions: SourceTree
    run: JobRun
    context: PartialObject
    defaults: dict[str, Any]
    env: dict[str, str] = field(default_factory=dict)
    checkout: str = ROOT  # where the job checks the repository out
    ports: dict[str, Any] = field(default_factory=dict)  # the `job.services` context

    def start_containers(self, job: dict[str, Any]) -> None:
        container = job.get("container")
        if image := _text(as_dict(container).get("image", container), self.context):
            self._set_versions(versions := image_versions(image))
            if not versions:
                self.run.notes.append(f"CI runs in the image {quoted(image)}, which is not used here.")
        for name, settings in as_dict(job.get("services")).items():
            image = _text(as_dict(settings).get("image", settings), self.context)
            ports = [_text(port, self.context) for port in as_list(as_dict(settings).get("ports"))]
            # A job in a container reaches a service on its own port, whatever that is mapped to.
            service = built_in_service(image, [] if container else ports)
            # The sandbox starts one server of each kind, so a second one, such as a cluster, is missing.
            if service and all(each.name != service.name for each in self.run.services.values()):
                self.run.services[str(name)] = service
                env = self.texts(as_dict(settings).get("env"), self.context)
                self.run.service_env |= {
                    key: env[key] for key in ("POSTGRES_USER", "POSTGRES_DB") if key in env
                }
                inside = Service.model_validate(service.name).port
                self.ports[str(name)] = PartialObject(ports={str(inside): service.port})
            elif image:
                self.run.notes.append(
                    f"CI's service {quoted(image)} is not started. Add it to agent.services."
                )

    def texts(self, mapping: Any, context: PartialObject) -> dict[str, str]:
        values = known_value(mapping, context) if isinstance(mapping, str) else mapping
        return {str(name): _text(value, context) for name, value in as_dict(values).items()}

    def scope(self, context: PartialObject, env: Mapping[str, str], **more: Any) -> PartialObject:
        return PartialObject(context, env=_as_context(env), job=PartialObject(services=self.ports), **more)

    def read(
        self, steps: list[Any], context: PartialObject, inherited: dict[str, str], depth: int = 0
    ) -> PartialObject:
        """Follow the steps of the job or of a composite action. Return the context after the last."""
        results = PartialObject()
        for step in map(as_dict, steps):
            self.run.resolver.budget.spend()
            env = self.env | inherited
            own = self.texts(step.get("env"), self.scope(context, env, steps=results))
            scope = self.scope(context, env | own, steps=results)
            outputs: dict[str, Any] = {}
            if may_be_true(
                step.get("if"), PartialObject(scope, github=github_for_conditions(self.run.event))
            ):
                start = len(self.run.operations)
                if "uses" in step:
                    outputs = self._use(step, scope, inherited | own, depth)
                else:
                    outputs = self._run_step(step, scope, env | own, self.defaults if depth == 0 else {})
                if known_value(step.get("continue-on-error"), scope) is True:
                    added = self.run.operations[start:]
                    tolerated = (
                        replace(each, command=replace(each.command, fallback=" || true")) for each in added
                    )
                    self.run.operations[start:] = tolerated
            results[str(step.get("id"))] = {"outputs": outputs, "outcome": "success", "conclusion": "success"}
        return self.scope(context, self.env | inherited, steps=results)

    def _run_step(
        self, step: dict[str, Any], scope: PartialObject, env: dict[str, str], defaults: dict[str, Any]
    ) -> dict[str, Any]:
        settings = defaults | step
        script, shell = _text(step.get("run"), scope), _text(settings.get("shell"), scope) or "bash"
        name = _text(step.get("name"), scope)
        folder = resolve_path(ROOT, _text(settings.get("working-directory"), scope) or ROOT)
        if not re.match(r"\S*sh\b", shell):  # such as Python
            self.env |= dict.fromkeys(
                re.findall(r"\b([A-Z][A-Z_]+)=", script) if "GITHUB_ENV" in script else (), UNKNOWN_TEXT
            )
            return PartialObject()
        return self._run_script(script, name, folder, env)

    def _run_script(self, script: str, name: str, folder: str | None, env: dict[str, str]) -> dict[str, Any]:
        """Record a script's operations, and return its outputs."""
        if self.checkout != ROOT and folder:
            if folder == ROOT:
                script = _without_folder(script, self.checkout)
            elif is_under(folder, self.checkout):
                folder = resolve_path(ROOT, f"./{folder.removeprefix(self.checkout)}")
        if python := toolchain_version("python", env.get("UV_PYTHON", "")):
            self._set_versions({"python": python})
        reader = ScriptReader(
            self.run.resolver.repository,
            folder,
            Variables(env, dict(RUNNER_VARIABLES)),
            self.run.resolver.budget,
        )
        commands = reader.read(script)
        if commands is None:
            self.run.notes.append(
                f"CI's step {quoted(name or script)} is left out, since it could not be read."
            )
        for command in commands or ():
            self._record_setup(command.text)
            operations = self.run.resolver.resolve(command, name)
            if command.in_background:
                operations = [Operation(Role.UNAVAILABLE, replace(command, suffix=" &"))]
            self.run.operations += operations
        self.env |= _assignments(reader.written.get("ENV", []))
        for added in reader.written.get("PATH", []):
            self.env["PATH"] = f"{added}:{self.env.get('PATH', '$PATH')}"[:_MAX_TEXT_LENGTH]
        return PartialObject(_as_context(_assignments(reader.written.get("OUTPUT", []))))

    def _record_setup(self, text: str) -> None:
        """Record the toolchain or the service that a command provides."""
        for language, pattern in (
            ("node", r"nvm (?:install|use)"),
            ("python", r"uv (?:python (?:install|pin)|.*(?:--python|-p))"),
        ):
            found = re.match(rf"{pattern}(?: --\S+)*[ =]['\"]?([^\s'\"]+)", text[:500])
            if found and (version := toolchain_version(language, found[1])):
                self._set_versions({language: version})
        if re.match(r"(?:sudo )?(?:(?:systemctl|service) .*start|redis-server)", text) and (
            service := built_in_service(text)
        ):
            self.run.services[service.name] = service

    def _use(
        self, step: dict[str, Any], scope: PartialObject, env: dict[str, str], depth: int
    ) -> dict[str, Any]:
        uses, inputs = str(step["uses"]), self.texts(step.get("with"), scope)
        if uses.startswith("./"):
            return self._use_local(uses, inputs, scope, env, depth)
        if uses.lower().startswith("actions/checkout@"):
            if re.fullmatch(r"[\w.-]+/[\w.-]+", inputs.get("repository", "")):
                self.run.uses_other_code = True
            else:
                self.checkout = resolve_path(ROOT, inputs.get("path") or ROOT) or ROOT
        effect = action_effect(uses, inputs, self.run.resolver.repository)
        self._set_versions(effect.versions)
        version_files = (
            resolve_path(ROOT, path) for key, path in inputs.items() if key.endswith("-version-file")
        )
        self.run.resolver.files.update(filter(None, version_files))
        self.run.has_installing_action |= effect.installs_dependencies
        if effect.service:
            self.run.services[effect.service.name] = effect.service
        if effect.script:
            self._run_script(effect.script, "", self.checkout, self.env | env)
        if not effect.is_known and not any(each.role is Role.TEST for each in self.run.operations):
            self.run.notes.append(f"CI's action {quoted(uses.partition('@')[0])} is not run.")
        return PartialObject(
            {"cache-hit": ""}, **{f"{name}-version": each for name, each in effect.versions.items()}
        )

    def _use_local(
        self, uses: str, inputs: dict[str, str], scope: PartialObject, env: dict[str, str], depth: int
    ) -> dict[str, Any]:
        folder = resolve_path(ROOT, uses.replace(f"./{self.checkout}/", "./", 1))
        paths = self.definitions.existing(f"{folder}/action.yml", f"{folder}/action.yaml") if folder else []
        try:
            action = (
                as_dict(load_document(self.definitions.text(paths[0]).encode(errors="replace")))
                if paths
                else {}
            )
        except UnreadableWorkflow:
            action = {}
        check_size(action)
        self.run.resolver.files.update(paths[:1])
        steps = as_list(as_dict(action.get("runs")).get("steps"))
        if depth >= _MAX_NESTING:
            raise TooComplex
        if not steps:
            self.run.notes.append(f"CI's action {quoted(uses)} is not run.")
            return PartialObject()
        defaults = {
            name: as_dict(each).get("default") for name, each in as_dict(action.get("inputs")).items()
        }
        github = PartialObject(scope["github"], action_path=f"{WORKSPACE}/{folder}")
        inner = PartialObject(scope, inputs=_as_context(self.texts(defaults, scope) | inputs), github=github)
        after = self.read(steps, inner, env | {"GITHUB_ACTION_PATH": github["action_path"]}, depth + 1)
        outputs = {name: as_dict(each).get("value") for name, each in as_dict(action.get("outputs")).items()}
        return _as_context(self.texts(outputs, after))

    def _set_versions(self, versions: Mapping[str, str]) -> None:
        if not any(each.role is Role.TEST for each in self.run.operations):
            self.run.versions |= versions
            self.run.resolver.versions |= versions


def _without_folder(script: str, folder: str) -> str:
    """Rewrite a script that starts above a checkout in `folder`, so that it can start in the checkout."""
    name = re.escape(folder)
    path = re.compile(rf"(?<![\w./-])(?:\./{name}|{name}(?=/)|(?<=cd ){name})(?![\w.-])")
    change = re.search(r"\bcd \S+", script)  # after which paths start elsewhere
    end = change.end() if change else len(script)
    return path.sub(".", script[:end]) + script[end:]


def quoted(text: str) -> str:
    """Return the start of a repository's text, on one line and in backticks, for a note."""
    line = " ".join(re.sub(r"[`\x00-\x1f\x7f-\x9f]", " ", text[:500]).replace(UNKNOWN_TEXT, "…").split())
    return f"`{line if len(line) <= 70 else line[:69] + '…'}`"


def event_context(event: str | None) -> PartialObject:
    """Return what expressions can read. It holds no secret, and nothing that an event brings."""
    return PartialObject(
        {
            "success()": lambda: True,
            "always()": lambda: True,
            "failure()": lambda: False,
            "cancelled()": lambda: False,
        },
        github=PartialObject(event_name=event or UNKNOWN, workspace=WORKSPACE, token=""),
        runner=PartialObject(os="Linux", arch="X64", temp="/tmp", debug="", environment="github-hosted"),
        secrets={},
        vars={},
        strategy=PartialObject({"job-index": 0, "job-total": 1}),
    )


def github_for_conditions(event: str | None) -> PartialObject:
    """Return the `github` context for `if:`, which also describes an ordinary change by a person."""
    github = PartialObject(event_context(event)["github"], actor="contributor", ref_type="branch")
    if event and event.startswith("pull_request"):
        pull_request = PartialObject(draft=False, merged=False, user=PartialObject(login="contributor"))
        github |= {"ref": "refs/pull/1/merge", "event": PartialObject(pull_request=pull_request, inputs=None)}
    elif event:
        github["ref"] = "refs/heads/change"
    return github


def _text(value: Any, context: PartialObject) -> str:
    text = UNKNOWN_TEXT if value is UNKNOWN else interpolate_text(value, context, UNKNOWN_TEXT)
    return (
        text if len(text) <= _MAX_TEXT_LENGTH and not re.search("[\0\ud800-\udfff]", text) else UNKNOWN_TEXT
    )


def _as_context(texts: Mapping[str, str]) -> dict[str, Any]:
    return {name: UNKNOWN if UNKNOWN_TEXT in text else text for name, text in texts.items()}


def _assignments(lines: list[str]) -> dict[str, str]:
    return {found[1]: found[2] for line in lines if (found := re.fullmatch(r"([\w-]+)=(.*)", line))}
