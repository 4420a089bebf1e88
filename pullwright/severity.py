"""The severity levels that findings, rules and the config share."""

from enum import StrEnum


# How serious a finding is, from worst to mildest. A docstring would be sent to the model with the schema.
class Severity(StrEnum):
    CRITICAL = "critical"
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"
    INFO = "info"

    @property
    def rank(self) -> int:
        """The position in the order, where 0 is the worst."""
        return list(Severity).index(self)

    def at_least(self, threshold: "Severity") -> bool:
        """Return whether this is as serious as `threshold`, or more so."""
        return self.rank <= threshold.rank
