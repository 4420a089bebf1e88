"""Reads what is typed into the two forms."""

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from pydantic import SecretStr, ValidationError

from app.doctor.checks import Check
from app.web.setup.progress import Draft
from pullwright.settings import Settings, env_name
from pullwright.validation_errors import validation_message

APP_FIELDS = ("public_url", "organisation", "github_url")
MODEL_LABELS = {
    "openai_base_url": "Server URL",
    "openai_api_key": "API key",
    "model": "Model",
    "model_context": "Context window",
}
MODEL_FIELDS = tuple(MODEL_LABELS)
_HOST = re.compile(r"([a-z0-9_-]+(\.[a-z0-9_-]+)*|\[[0-9a-f:]+\])(:\d{1,5})?")
_LOGIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,38}")
_LOCAL_NAMES = (".localhost", ".local", ".internal", ".lan", ".home.arpa")


@dataclass
class Form:
    values: dict[str, str]
    fixed: dict[str, str]  # the variable that sets a field. It would overrule whatever is saved
    errors: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, names: tuple[str, ...], settings: Settings, posted: Mapping[str, object]) -> "Form":
        fixed = {name: env_name(name) for name in names if name in settings.model_fields_set}
        typed = {name: str(posted.get(name, "")).strip() for name in names}
        return cls(typed | {name: _shown(getattr(settings, name)) for name in fixed}, fixed)

    @property
    def typed(self) -> dict[str, str]:
        return {name: value for name, value in self.values.items() if value and name not in self.fixed}

    def reworded(self, check: Check) -> Check:
        """A remedy names variables, where this form has fields."""
        labels = {
            env_name(name): f"“{label}”" for name, label in MODEL_LABELS.items() if name not in self.fixed
        }
        remedy = re.sub(r"\w+", lambda word: labels.get(word[0], word[0]), check.remedy or "")
        return replace(check, remedy=remedy)


def _shown(value: object) -> str:
    """A URL may hold a password, or a signature in its query."""
    return "********" if isinstance(value, SecretStr) else re.sub(r"(?<=//)[^/]*@|\?.*", "", str(value))


def read_draft(form: Form) -> Draft | None:
    """None if the form has errors."""
    values, errors = form.values, form.errors
    github = _address(values["github_url"] or "github.com")
    public = _address(values["public_url"])
    organisation = values["organisation"].rstrip("/").rpartition("/")[2].removeprefix("@")
    if not github:
        errors["github_url"] = "Enter the server's address, such as https://github.example.com."
    if not public:
        errors["public_url"] = "Enter an address such as https://pullwright.example.com."
    elif github and not _can_reach(github[0], public[0]):
        errors["public_url"] = "GitHub cannot reach that address from the internet. Use a tunnel, as below."
    if organisation and not _LOGIN.fullmatch(organisation):
        errors["organisation"] = "Enter the name as it stands in the organisation's address, with no spaces."
    if errors or not (github and public):
        return None
    public_url = "".join(public).removesuffix("/webhook")
    return Draft(public_url=public_url, github_url=github[0], organisation=organisation)


def _address(text: str) -> tuple[str, str] | None:
    """The origin and the path."""
    try:
        parts = urlsplit(text if "://" in text else f"https://{text}")
        host = parts.netloc.lower().replace("www.github.com", "github.com")
        plain = (
            parts.port != 0 and not (parts.query or parts.fragment) and re.fullmatch(r"[!-~]*", parts.path)
        )
    except ValueError:
        return None
    if plain and parts.scheme in ("http", "https") and _HOST.fullmatch(host):
        return f"{'https' if host == 'github.com' else parts.scheme}://{host}", parts.path.rstrip("/")
    return None


def _can_reach(github: str, public: str) -> bool:
    """A server of one's own may be on the same network."""
    server, host = urlsplit(github).hostname or "", urlsplit(public).hostname or ""
    if server != "github.com" and not server.endswith(".ghe.com"):
        return True
    try:
        return ipaddress.ip_address(host).is_global
    except ValueError:
        return "." in host and not host.endswith(_LOCAL_NAMES)


def read_model(form: Form, settings: Settings) -> Settings | None:
    """The settings as they would be once the form is saved. None if it has errors."""
    values, errors = form.values, form.errors
    if not values["model"]:
        errors["model"] = "Enter the model's name."
    if not (values["openai_api_key"] or values["openai_base_url"]):
        errors["openai_api_key"] = "Enter a key for OpenAI, or the URL of another server."
    for name, value in form.typed.items():
        if not (value.isascii() and value.isprintable()):
            errors[name] = "This holds a line break or an unusual character. Copy it again."
    try:
        typed = Settings.model_validate(form.typed)
    except ValidationError as error:
        for mistake in error.errors():
            text = validation_message(mistake).partition(", unable")[0]
            errors[str(mistake["loc"][0])] = re.sub(r"^(Input |(?=[a-z]))", "This ", f"{text}.")
    return None if errors else settings.model_copy(update={name: getattr(typed, name) for name in form.typed})
