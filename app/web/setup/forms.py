"""Reads and validates the two forms of the setup page: the App's addresses, and the model."""

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from pydantic import SecretStr, ValidationError

from app.diagnostics import Diagnostic
from app.serve.setup_state import AppDraft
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
class SetupForm:
    """The values of one form, and the errors found in them."""

    values: dict[str, str]
    fixed: dict[str, str]  # for each field that the environment sets, the variable that overrules it
    errors: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, names: tuple[str, ...], settings: Settings, posted: Mapping[str, object]) -> "SetupForm":
        fixed = {name: env_name(name) for name in names if name in settings.model_fields_set}
        typed = {name: str(posted.get(name, "")).strip() for name in names}
        return cls(typed | {name: _display_value(getattr(settings, name)) for name in fixed}, fixed)

    @property
    def typed(self) -> dict[str, str]:
        """The values that the person entered, without empty or fixed fields."""
        return {name: value for name, value in self.values.items() if value and name not in self.fixed}

    def with_field_labels(self, check: Diagnostic) -> Diagnostic:
        """Reword a check's remedy to name this form's fields in place of environment variables."""
        labels = {
            env_name(name): f"“{label}”" for name, label in MODEL_LABELS.items() if name not in self.fixed
        }
        remedy = re.sub(r"\w+", lambda word: labels.get(word[0], word[0]), check.remedy or "")
        return replace(check, remedy=remedy)


def _display_value(value: object) -> str:
    """Return a setting without its secrets. A URL may hold a password, or a signature in its query."""
    return "********" if isinstance(value, SecretStr) else re.sub(r"(?<=//)[^/]*@|\?.*", "", str(value))


def read_draft(form: SetupForm) -> AppDraft | None:
    """Return the App that the form describes, or record the form's errors and return None."""
    values, errors = form.values, form.errors
    github = _split_url(values["github_url"] or "github.com")
    public = _split_url(values["public_url"])
    organisation = values["organisation"].rstrip("/").rpartition("/")[2].removeprefix("@")
    if not github:
        errors["github_url"] = "Enter the server's address, such as https://github.example.com."
    if not public:
        errors["public_url"] = "Enter an address such as https://pullwright.example.com."
    elif github and not _can_reach(github[0], public[0]):
        errors["public_url"] = "GitHub cannot reach that address from the internet. Use a tunnel, as below."
    if organisation and not _LOGIN.fullmatch(organisation):
        errors["organisation"] = "Enter the name as it appears in the organisation's address, with no spaces."
    if errors or not (github and public):
        return None
    public_url = "".join(public).removesuffix("/webhook")
    return AppDraft(public_url=public_url, github_url=github[0], organisation=organisation)


def _split_url(text: str) -> tuple[str, str] | None:
    """Return the origin and path of a plain web address, or None if it is not one."""
    try:
        parts = urlsplit(text if "://" in text else f"https://{text}")
        host = parts.netloc.lower().replace("www.github.com", "github.com")
        has_extras = parts.query or parts.fragment
        is_plain = parts.port != 0 and not has_extras and re.fullmatch(r"[!-~]*", parts.path)
    except ValueError:
        return None
    if is_plain and parts.scheme in ("http", "https") and _HOST.fullmatch(host):
        return f"{'https' if host == 'github.com' else parts.scheme}://{host}", parts.path.rstrip("/")
    return None


def _can_reach(github: str, public: str) -> bool:
    """Tell whether GitHub could reach the public URL. An Enterprise Server may share its private network."""
    server, host = urlsplit(github).hostname or "", urlsplit(public).hostname or ""
    if server != "github.com" and not server.endswith(".ghe.com"):
        return True
    try:
        return ipaddress.ip_address(host).is_global
    except ValueError:
        return "." in host and not host.endswith(_LOCAL_NAMES)


def read_model(form: SetupForm, settings: Settings) -> Settings | None:
    """Return the settings as they would be with the form saved, or record its errors and return None."""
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
        for problem in error.errors():
            text = validation_message(problem).partition(", unable")[0]
            errors[str(problem["loc"][0])] = re.sub(r"^(Input |(?=[a-z]))", "This ", f"{text}.")
    return None if errors else settings.model_copy(update={name: getattr(typed, name) for name in form.typed})
