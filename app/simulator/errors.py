"""The simulator's exceptions, and builders for GitHub's usual error responses."""


class SimulatorError(Exception):
    """The simulator could not do what it was asked. The message names the cause."""


class ErrorResponse(SimulatorError):
    """An error response of GitHub's API, with GitHub's own wording."""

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


def not_found() -> ErrorResponse:
    return ErrorResponse(404, "Not Found")


def invalid_field(resource: str, field: str) -> ErrorResponse:
    return ErrorResponse(422, "Validation Failed", {"resource": resource, "field": field, "code": "invalid"})


def validation_failed(resource: str, message: str) -> ErrorResponse:
    detail = {"resource": resource, "code": "custom", "message": message}
    return ErrorResponse(422, "Validation Failed", detail)


def review_refused(message: str) -> ErrorResponse:
    """Build the error for a rejected review. Unlike other endpoints, reviews list plain strings."""
    return ErrorResponse(422, "Unprocessable Entity", message)
