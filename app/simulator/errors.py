"""How the simulator says no."""


class SimulatorError(Exception):
    """The simulator could not do what it was asked. The message names the cause."""


class Refusal(SimulatorError):
    """An error answer of GitHub's, in GitHub's words."""

    def __init__(
        self,
        status: int,
        message: str,
        detail: str | dict[str, str] | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        cause = detail.get("message", detail) if isinstance(detail, dict) else detail
        super().__init__(f"{message}: {cause}" if cause else message)
        self.status = status
        self.headers = headers or {}
        self.body = {
            "message": message,
            **({"errors": [detail]} if detail else {}),
            "documentation_url": "https://docs.github.com/rest",
            "status": str(status),
        }


def not_found() -> Refusal:
    return Refusal(404, "Not Found")


def invalid_field(resource: str, field: str) -> Refusal:
    return Refusal(422, "Validation Failed", {"resource": resource, "field": field, "code": "invalid"})


def validation_failed(resource: str, message: str) -> Refusal:
    return Refusal(422, "Validation Failed", {"resource": resource, "code": "custom", "message": message})


def review_refused(message: str) -> Refusal:
    """Unlike other endpoints, reviews list their errors as plain strings."""
    return Refusal(422, "Unprocessable Entity", message)
