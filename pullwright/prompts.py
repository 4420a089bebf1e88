"""Renders the prompt templates that ship in the package."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined

_TAG = re.compile(r"<(?=\s{0,8}/?\s{0,8}untrusted)", re.IGNORECASE)


def escape_untrusted_tags(text: str) -> str:
    """Escape `<untrusted>` tags in the text, so that it cannot end the block that it is put in."""
    return _TAG.sub("&lt;", text)


def untrusted(text: str, source: str) -> str:
    """Wrap other people's text in an `<untrusted>` block, so that it cannot pose as our instructions."""
    return f'<untrusted source="{source}">\n{escape_untrusted_tags(text)}\n</untrusted>'


_templates = Environment(
    loader=PackageLoader("pullwright", ""), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_templates.filters["untrusted"] = untrusted


def render(template: str, **values: object) -> str:
    """Render a template, given by its path inside the package, such as `model/prompts/repair.md`."""
    return _templates.get_template(template).render(values).strip()
