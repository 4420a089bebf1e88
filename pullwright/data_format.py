"""The format version of stored data. The rule for changing it is in docs/upgrading.md."""

from pullwright.errors import UsageError

FORMAT_VERSION = 1


class NewerFormat(UsageError):
    """The data was stored by a later release, so this one must leave it as it is."""


def require_known_format(version: object, subject: str) -> None:
    """Raise NewerFormat unless this release can read `version`. `subject` names the data in the message."""
    if str(version) != str(FORMAT_VERSION):
        raise NewerFormat(
            f"{subject} has format version {str(version)[:20]}, and this release of Pullwright knows only "
            f"version {FORMAT_VERSION}. It was left as it is. Run the release that wrote it, or a later one."
        )
