"""Renders the prompt templates that ship in the package."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined

_TAG = re.compile(r"<(?=\s{0,8}/?\s{0,8}untrusted)", re.IGNORECASE)


def escape_untrusted_tags(text: str) -> str:
    """As it reads inside an untrusted block, which it must not be able to end."""
    return _TAG.sub("&lt;", text)


def untrusted(text: str, source: str) -> str:
    """Fence off other people's text, so that it cannot pose as ours."""
    return f'<untrusted source="{source}">\n{escape_untrusted_tags(text)}\n</untrusted>'


_templates = Environment(
    loader=PackageLoader("pullwright", ""), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_templates.filters["untrusted"] = untrusted


def render(template: str, **values: object) -> str:
    """`template` is a path inside the package, such as `review/prompts/review_system.md`."""
    return _templates.get_template(template).render(values).strip()
