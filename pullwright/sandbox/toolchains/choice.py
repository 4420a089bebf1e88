"""Ranks the releases of a toolchain by how well they meet a repository's requirement."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pullwright.sandbox.languages import LANGUAGES
from pullwright.sandbox.languages.base import VersionRequirement, parse_version
from pullwright.sandbox.toolchains.packages import PACKAGE_SPECS

_ONE_VERSION = re.compile(r"(?:={1,3} ?|v)?(\d+(?:\.\d+)*)(?:[+-]\S*)?")
_NEWEST = (10**9,)


@dataclass(frozen=True)
class Need:
    """A toolchain, build tool or server that a repository's commands use."""

    name: str
    wanted: VersionRequirement | None = None

    def fits(self, version: str | None) -> bool:
        return bool(version and (self.wanted is None or self.wanted.fits(version)))

    def is_exact(self, version: str | None) -> bool:
        """Return whether a version fits, and is the very release if the repository names one."""
        named = self._named_release
        return self.fits(version) and parse_version(version or "")[: len(named)] == named

    def is_met_by(self, version: str | None) -> bool:
        """Return whether a version is good enough that no other is looked for."""
        is_strict = self.name in LANGUAGES and LANGUAGES[self.name].releases.checks_exact_release
        is_configured = self.wanted is not None and self.wanted.source == "agent.toolchains"
        return self.is_exact(version) if is_strict or is_configured else self.fits(version)

    def is_first_choice(self, version: str) -> bool:
        """Return whether a version is of the series that would be taken from a channel that has them all."""
        target = self._target
        return self.is_exact(version) and (
            target == _NEWEST or parse_version(version)[: len(target)] == target
        )

    def ranked(self, versions: Iterable[str]) -> list[str]:
        """Return those of the versions that Pullwright can work with, the best first."""
        oldest = LANGUAGES[self.name].releases.oldest if self.name in LANGUAGES else ()
        return sorted({each for each in versions if parse_version(each) >= oldest}, key=self._distance)

    def improves_on(self, version: str, own: str | None) -> bool:
        """Return whether a version is worth installing in a sandbox that has the version `own`."""
        if not own:
            return True
        precision = PACKAGE_SPECS[self.name].precision
        same_series = parse_version(version)[:precision] == parse_version(own)[:precision]
        if not self.fits(version) and (same_series or self._is_preview):
            return False
        return self._distance(version) < self._distance(own)

    def _distance(self, version: str) -> tuple[object, ...]:
        """Return a sort key: fitting first, then the nearest above, the nearest below, and the newest."""
        numbers = parse_version(version)
        steps = [number - wanted for number, wanted in zip(numbers, self._target, strict=False)]
        shared = next((index for index, step in enumerate(steps) if step), len(steps))
        step = steps[shared] if shared < len(steps) else 0
        return not self.fits(version), -shared, step < 0, abs(step), [-number for number in numbers]

    @property
    def _target(self) -> tuple[int, ...]:
        """The release or the series to aim for."""
        series = self._preferred_series
        if self.wanted and not self._is_preview:
            names_series = len(self._named_release) >= self.wanted.precision
            return self._named_release if names_series else parse_version(self.wanted.pick(series) or "")
        return parse_version(series[0]) if series else _NEWEST

    @property
    def _preferred_series(self) -> Sequence[str]:
        return (
            LANGUAGES[self.name].releases.series
            if self.name in LANGUAGES
            else PACKAGE_SPECS[self.name].series
        )

    @property
    def _named_release(self) -> tuple[int, ...]:
        """The numbers of the one version that the repository names, or none for a range."""
        found = self.wanted and _ONE_VERSION.fullmatch(self.wanted.text)
        return parse_version(found[1]) if found else ()

    @property
    def _is_preview(self) -> bool:
        """Whether the repository asks for a nightly or a beta, which no channel of releases has."""
        return self.wanted is not None and self.wanted.pick(()) is None
