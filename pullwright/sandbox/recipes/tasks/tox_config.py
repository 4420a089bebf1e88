"""Reads the config of tox, in any of its formats, and gives the settings of one environment."""

import configparser
import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import product

from pullwright.sandbox.languages.python.install import VENV
from pullwright.sandbox.tree import SourceTree, get_strings, get_table

_MAX_CHARACTERS = 200_000  # of a config file
_MAX_VALUE_CHARACTERS = 50_000  # after substitution
_MAX_WORK = 3_000_000  # for all environments together, counted in characters read
_MAX_ENVIRONMENTS = 2000
_MAX_LOOKUPS = 2000  # for one environment, since references can multiply or form a cycle
_OPEN_RANGE = (9, 15)  # the minor versions of Python that `{10-}` and `{-12}` reach
_INI_SECTION = re.compile(r"(?m)^[ \t]*\[(?:tox\]|tox:tox\]|testenv)")
_CONDITION = re.compile(r"([\w.*?!{}, -]{1,500}):(?:\s+|$)")
_SCRATCH = "/tmp"  # the venv is read-only, so all that tox keeps in or beside it goes here
_SCRATCH_FOLDERS = (
    "envtmpdir",
    "envlogdir",
    "envdir",
    "toxworkdir",
    "workdir",
    "tempdir",
    "distdir",
    "homedir",
)
_Section = Mapping[str, object]


class ToxConfigError(ValueError):
    """The config of tox cannot be read."""


def find_config(tree: SourceTree, location: str) -> str | None:
    """Return the config file at `location`, or the one that tox finds in that folder."""
    location = posixpath.normpath(location)
    if location.startswith(("/", "..")) or len(location) > 200 or "\0" in location:
        return None
    names = ("tox.ini", "setup.cfg", "pyproject.toml", "tox.toml")
    paths = [posixpath.normpath(f"{location}/{name}") for name in names]
    for path in tree.existing(*paths) if tree.has_folder(location) else tree.existing(location):
        if _toml_table(tree, path) if path.endswith(".toml") else _INI_SECTION.search(tree.text(path)):
            return path
    return None


def _toml_table(tree: SourceTree, path: str) -> dict[str, object]:
    data = tree.toml(path)
    return get_table(data, "tool", "tox") if path.endswith("pyproject.toml") else data


def expand_names(text: str) -> list[str]:
    """Return the names in a list such as `py3{11,12}-django{42,52}, lint`."""
    names: list[str] = []
    for entry in re.findall(r"(?>\{[^{}]*\}|[^,\n{}])+", text):
        parts = re.split(r"\{([^{}]*)\}", entry.strip())
        choices = [_alternatives(part) if index % 2 else [part] for index, part in enumerate(parts)]
        names += _combinations(choices, "", _MAX_ENVIRONMENTS - len(names))
    return list(filter(None, names))


def _combinations(choices: Sequence[Sequence[str]], separator: str, limit: int) -> list[str]:
    names: list[str] = []
    for chosen in product(*choices):
        if len(names) >= limit:
            raise ToxConfigError(f"it names more than {_MAX_ENVIRONMENTS} environments")
        names.append(separator.join(chosen))
    return names


def _alternatives(text: str) -> list[str]:
    found: list[str] = []
    for each in map(str.strip, text.split(",")):
        bounds = re.fullmatch(r"(\d{0,3})-(\d{0,3})", each)
        if not bounds or each == "-":
            found.append(each)
            continue
        major = 300 if len(bounds[1] or bounds[2]) == 3 else 0
        first, last = int(bounds[1] or major + _OPEN_RANGE[0]), int(bounds[2] or major + _OPEN_RANGE[1])
        found += map(str, range(min(first, last), max(first, last) + 1))
    return found


def has_factors(name: str, condition: str) -> bool:
    """Return whether an environment meets a condition such as `py311-!django42, lint`."""
    factors = [*name.split("-"), "linux"]

    def holds(factor: str) -> bool:
        return any(fnmatchcase(each, factor.removeprefix("!")) for each in factors) != factor.startswith("!")

    return any(all(map(holds, group.split("-"))) for group in expand_names(condition))


def _normalized(section: Mapping[str, object]) -> _Section:
    """Make the two spellings of each key one, as in `set_env` and `setenv`."""
    return {key.replace("_", ""): value for key, value in section.items()}


@dataclass
class ToxConfig:
    """The config of tox. Its sections have their INI names, such as "testenv:lint", in every format."""

    tree: SourceTree
    path: str
    sections: Mapping[str, _Section]
    is_toml: bool = False
    work: int = 0

    @classmethod
    def read(cls, tree: SourceTree, path: str) -> "ToxConfig":
        """Read one file. Raises ToxConfigError."""
        if not path.endswith(".toml"):
            return cls(tree, path, _ini_sections(tree.text(path)))
        table = _toml_table(tree, path)
        if "legacy_tox_ini" in table:
            return cls(tree, path, _ini_sections(str(table["legacy_tox_ini"])))
        return cls(tree, path, _toml_sections(table), is_toml=True)

    @cached_property
    def defaults(self) -> list[str]:
        """The environments that a plain `tox` runs."""
        listed = self.sections.get("tox", {}).get("envlist", "")
        if isinstance(listed, list):
            return [name for entry in listed for name in _toml_names(entry)]
        text = "\n".join(_uncommented(str(listed)))
        # A reference may stand for a part of the list. Any other braces hold alternatives.
        references = r"\{(?:\[[^{}]*|env:[^{}]*)\}"
        return expand_names(re.sub(references, lambda found: ToxEnv(self, "").substitute(found[0]), text))

    @cached_property
    def names(self) -> list[str]:
        """All environments, the default ones first."""
        own = (name.removeprefix("testenv:") for name in self.sections if name.startswith("testenv:"))
        return [name for name in dict.fromkeys([*self.defaults, *own]) if not name.startswith(".")]

    @property
    def can_read_more(self) -> bool:
        """Whether there is room to read another environment."""
        return self.work < _MAX_WORK / 2

    def count_work(self, amount: int) -> None:
        self.work += amount
        if self.work > _MAX_WORK:
            raise ToxConfigError("it is too complex")

    def mapping(self, section: str, key: str) -> dict[str, list[str]]:
        """Return a setting that gives names to each of its keys, such as `labels`."""
        value = self.sections.get(section, {}).get(key.replace("_", ""), "")
        if isinstance(value, dict):
            return {name: get_strings(listed) for name, listed in value.items()}
        pairs = (re.split("[:=]", line, maxsplit=1) for line in _uncommented(str(value)))
        return {pair[0].strip(): expand_names(pair[1]) for pair in pairs if len(pair) == 2}


def _ini_sections(text: str) -> dict[str, _Section]:
    if len(text) > _MAX_CHARACTERS:
        raise ToxConfigError(f"it has more than {_MAX_CHARACTERS} characters")
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text)
    except configparser.Error as error:
        raise ToxConfigError(" ".join(str(error).split())[:200]) from error
    sections: dict[str, _Section] = {}
    for title in parser.sections():
        prefix, _, names = title.partition(":")
        titles = [f"testenv:{name}" for name in expand_names(names)] if prefix == "testenv" else []
        if len(sections) > _MAX_ENVIRONMENTS:
            raise ToxConfigError(f"it names more than {_MAX_ENVIRONMENTS} environments")
        section = _normalized(parser[title])
        sections = dict.fromkeys(titles, section) | sections if "{" in title else sections
        sections |= dict.fromkeys(
            [] if "{" in title else titles or [title.replace("tox:tox", "tox")], section
        )
    return sections


def _toml_sections(table: dict[str, object]) -> dict[str, _Section]:
    sections = {"tox": table, "testenv": get_table(table, "env_run_base"), "gh": get_table(table, "gh")}
    for template in get_table(table, "env_base"):
        settings = get_table(table, "env_base", template)
        factors = settings.get("factors")
        groups = [factors] if get_strings(factors) else factors
        sections |= {f"testenv:{template}-{name}": settings for name in _toml_names({"product": groups})}
    for name in get_table(table, "env"):
        sections[f"testenv:{name}"] = sections.get(f"testenv:{name}", {}) | get_table(table, "env", name)
    return {name: _normalized(section) for name, section in sections.items()}


def _toml_names(entry: object) -> list[str]:
    """Return the names that an entry of `env_list` stands for: a name, a range, or a product of factors."""
    table = get_table(entry)
    if isinstance(entry, list):
        return get_strings(entry)
    if isinstance(groups := table.get("product"), list):
        names = _combinations([*map(_toml_names, groups)], "-", _MAX_ENVIRONMENTS)
        return [name for name in names if name not in get_strings(table.get("exclude"))]
    if "prefix" in table:
        return expand_names(f"{table['prefix']}{{{table.get('start', '')}-{table.get('stop', '')}}}")
    if table:  # a group of factors that has a label
        return _toml_names(table.get("values", next(iter(table.values()))))
    return expand_names(entry) if isinstance(entry, str) else []


def _uncommented(value: str) -> list[str]:
    lines = (re.split(r"(?<!\\)#", line)[0].replace("\\#", "#").strip() for line in value.split("\n"))
    return list(filter(None, lines))


@dataclass
class ToxEnv:
    """One environment of a config. Its methods raise ToxConfigError."""

    config: ToxConfig
    name: str
    python: str = "3"  # the series in use
    posargs: Sequence[str] = ()
    outer: Mapping[str, str] = field(default_factory=dict)  # the variables that tox is called with
    _lookups: int = 0
    _reading: set[str] = field(default_factory=set)  # the variables whose values are being worked out

    def values(self, key: str) -> list[str]:
        """Return the items of a setting, or its one value as a list."""
        return [each for each in self._items(key) if isinstance(each, str)]

    def names(self, key: str) -> list[str]:
        """Return the items of a setting in which commas separate them too."""
        return [name for value in self.values(key) for name in re.findall(r"[^\s,]+", value)]

    def is_on(self, key: str, section: str | None = None) -> bool:
        return any(str(each).lower() in ("true", "1", "yes", "on") for each in self._items(key, section))

    def commands(self, key: str) -> list[list[str]]:
        """Return the words of each command in a setting."""
        found = (_split(each) if isinstance(each, str) else get_strings(each) for each in self._items(key))
        return list(filter(None, found))

    def variables(self) -> dict[str, str]:
        """Return the variables that the environment sets."""
        return {name: self._variable(name, "") for name in self._raw_variables}

    def substitute(self, text: str) -> str:
        """Replace each reference in braces, the innermost first. An unknown one stays as it is."""
        if "\0" in text:
            raise ToxConfigError("it has a null character")
        self.config.count_work(5 * len(text))
        pending = [""]
        for token in re.findall(r"\\[{}]|[{}]|[^{}\\]+|\\", text):
            if token == "{":
                pending.append("")
            elif token == "}" and len(pending) > 1:
                reference = pending.pop()
                value = self._resolve(reference)
                pending[-1] += f"{{{reference}}}" if value is None else value
            else:
                pending[-1] += token[-1] if token in ("\\{", "\\}") else token
            if len(pending[-1]) > _MAX_VALUE_CHARACTERS:
                raise ToxConfigError("one of its values is too long")
        return "{".join(pending)

    def _raw(self, key: str, section: str | None = None) -> object:
        """Return a setting before substitution, with only the lines that apply to this environment."""
        self._lookups += 1
        if self._lookups > _MAX_LOOKUPS:
            raise ToxConfigError("its references are too many, or form a cycle")
        section = section or f"testenv:{self.name}"
        titles = [section]
        if section.startswith("testenv:"):
            base = self.config.sections.get(section, {}).get("base", "testenv")
            named = get_strings(base) or re.findall(r"[^\s,]+", str(base))
            titles += [each for name in named for each in (name, f"testenv:{name}")]
        for title in titles:
            value = self.config.sections.get(title.replace("env_run_base", "testenv"), {}).get(
                key.replace("_", "")
            )
            if isinstance(value, str) and not self.config.is_toml:
                lines = _uncommented(value)
                value = self._applicable(lines) or (None if lines else "")
            if value is not None:
                return value
        return None

    def _applicable(self, lines: Iterable[str]) -> str:
        kept: list[str] = []
        is_dropped = False  # the line before was dropped, and goes on in this one
        for line in lines:
            condition = _CONDITION.match(line)
            if condition and re.search(r"[\w}] +[\w{]", condition[1]):
                condition = None  # a command's own words, as in `echo Result: ok`
            self.config.count_work(len(line) + 20 * len(expand_names(condition[1]) if condition else ()))
            applies = has_factors(self.name, condition[1]) if condition else not is_dropped
            is_open = bool(kept) and kept[-1].endswith("\\")
            if applies:
                kept.append(line[condition.end() :] if condition else line)
            is_dropped = not applies and not is_open and line.endswith("\\")
        return "\n".join(kept).replace("\\\n", "").removesuffix("\\")

    def _items(self, key: str, section: str | None = None) -> list[object]:
        raw = self._raw(key, section)
        if self.config.is_toml:
            value = self._evaluate(raw)
            return value if isinstance(value, list) else [value]
        text = re.sub(r"(?<!\S)\[\](?!\S)", "{posargs}", str(raw or ""))
        return [line.strip() for line in self.substitute(text).split("\n") if line.strip()]

    def _evaluate(self, value: object) -> object:
        """Return a TOML value with its references and `replace` tables worked out."""
        if isinstance(value, str):
            return self.substitute(value)
        if isinstance(value, dict):
            return self._replace(value) if "replace" in value else value
        if not isinstance(value, list):
            return value
        items: list[object] = []
        for each in value:
            result = self._evaluate(each)
            if isinstance(each, str) and re.fullmatch(r"\{posargs(?::.*)?\}", each):
                items += _split(str(result))
            else:
                items += result if isinstance(result, list) and get_table(each).get("extend") else [result]
        return items

    def _replace(self, table: dict[str, object]) -> object:
        match table["replace"]:
            case "posargs":
                return list(self.posargs) or self._evaluate(table.get("default", []))
            case "env":
                return self._variable(str(table.get("name")), str(self._evaluate(table.get("default", ""))))
            case "ref" if path := get_strings(table.get("of")):
                section = f"testenv:{path[-2]}" if path[-3:-2] == ["env"] else "".join(path[-2:-1]) or "tox"
                return self._evaluate(self._raw(path[-1], section))
            case "ref":
                return self._evaluate(self._raw(str(table.get("key")), f"testenv:{table.get('env')}"))
            case "if":
                return self._evaluate(
                    table.get("then" if self._holds(str(table.get("condition"))) else "else")
                )
        return self._evaluate(table.get("default"))

    def _holds(self, condition: str) -> bool:
        """Return whether a condition of TOML holds. A term of any unknown form counts as false."""

        def term(text: str) -> bool:
            found = re.fullmatch(
                r"(not )?(?:(factor|env)(?:\.|\[.)([\w.-]+)(?:.\])?|env_name)(?: *([=!])= *.(.*).)?",
                text.strip(),
            )
            if not found:
                return False
            negated, kind, name, comparison, other = found.groups()
            value = {"factor": name and has_factors(self.name, name), "env": self.outer.get(name, "")}
            actual = value.get(kind, self.name)
            return ((actual == other) == (comparison == "=") if comparison else bool(actual)) != bool(negated)

        return any(all(map(term, part.split(" and "))) for part in condition.split(" or "))

    @cached_property
    def _raw_variables(self) -> dict[str, object]:
        raw = self._raw("set_env")
        if self.config.is_toml:
            tables = map(self._evaluate, raw if isinstance(raw, list) else [raw])
            return {name: value for table in tables for name, value in get_table(table).items()}
        found: dict[str, object] = {}
        for line in self._variable_lines(str(raw or "")):
            name, equals, value = line.partition("=")
            if equals:
                found[name.strip()] = value.strip()
        return found

    def _variable_lines(self, text: str) -> list[str]:
        """Return the lines of `set_env`, with those of each section that it refers to in their place."""
        lines = []
        for line in text.split("\n"):
            if reference := re.fullmatch(r"\{\[([^\]]+)\]([\w-]+)\}", line):
                lines += self._variable_lines(str(self._raw(reference[2], reference[1]) or ""))
            else:
                lines.append(line)
        return lines

    def _variable(self, name: str, default: str) -> str:
        if name in self._reading or name not in self._raw_variables:
            return self.outer.get(name, default)
        self._reading.add(name)
        self._lookups += 1
        if self._lookups > _MAX_LOOKUPS:
            raise ToxConfigError("its references are too many, or form a cycle")
        value = self._evaluate(self._raw_variables[name])
        self._reading.remove(name)
        return str(get_table(value).get("value", "") if isinstance(value, dict) else value or "")

    def _resolve(self, reference: str) -> str | None:
        kind, _, rest = reference.partition(":")
        if kind == "posargs":
            return shlex.join(self.posargs) or rest
        if kind == "env":
            name, _, default = rest.partition(":")
            return self._variable(name, default)
        if kind == "tty":
            return rest.partition(":")[2]
        if (known := self._constants.get(reference.replace("_", ""))) is not None:
            return known
        found = re.fullmatch(r"(?:\[([^\]]+)\])?([\w-]+)(?::(.*))?", reference)
        if not found:
            return None
        value = self._raw(found[2], found[1])
        if value is None and not found[1]:
            value = self._raw(found[2], "tox")
        if value is None:
            return found[3] or ("" if found[1] else None)
        return str(self._evaluate(value))

    @cached_property
    def _constants(self) -> dict[str, str]:
        tree, folder = self.config.tree, posixpath.dirname(self.config.path) or "."
        root = tree.sandbox_path(folder)
        return {
            **dict.fromkeys(_SCRATCH_FOLDERS, _SCRATCH),
            **dict.fromkeys(("toxinidir", "toxroot", "packageroot"), root),
            **dict.fromkeys(("envpython", "basepython"), "python"),
            # The project is installed as editable, so its modules are in the tree.
            "envsitepackagesdir": f"{root}/src" if tree.has_folder(f"{folder}/src") else root,
            "envbindir": f"{VENV}/bin",
            "envname": self.name,
            "pydotver": self.python,
            "pyimpl": "cpython",
            "/": "/",
            ":": ":",
        }


def _split(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        raise ToxConfigError(f"one of its commands has an open quote: {command[:100]}") from error
