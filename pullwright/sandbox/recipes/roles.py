"""Tells what a command is for, by its words alone."""

import posixpath
import re
from collections.abc import Sequence
from enum import Enum, auto

from pullwright.sandbox.linters import LINTERS


class Role(Enum):
    """What a command does, which decides when it runs."""

    INSTALL = auto()  # needs the network
    FILES = auto()  # makes, copies or edits files
    BUILD = auto()
    DATABASE = auto()  # prepares a service, so it must run right before the tests
    TEST = auto()
    BROWSER_TEST = auto()
    CHECK = auto()  # a lint, format or type check
    FORMAT = auto()  # rewrites files, so it checks nothing unless a `DIFF` follows
    DIFF = auto()  # fails if the tree has changed
    UNAVAILABLE = auto()  # cannot or must not run in a sandbox
    IRRELEVANT = auto()  # reports, uploads, packages or prints
    UNKNOWN = auto()


_MAX_LINE = 1000
# The first pattern that matches the start of the command decides. Line breaks in a pattern mean nothing.
_PATTERNS = {
    Role.DIFF: r"git (?:--no-pager )?diff(?:-index|-files)? .*--(?:exit-code|quiet)",
    Role.IRRELEVANT: r"""
        (?:\S+ )?\S+ (?:--version|-V|--help)$|(?:node|npm|yarn|pnpm|ruby) -v$|\S+ (?:version|env)$
        |.* --exit-zero
        |echo|printf|ls|pwd|cat|env|printenv|which|whereis|type|command|hash|uname|whoami|id|date|df|du|free
        |nproc|lscpu|tree|head|tail|wc|grep|sort|awk|jq|tr|cut|find|sleep|wait|kill|pkill|exit|true|false|:
        |test|\[|read|ulimit|dirname|basename|locale|tee|diff
        |source|\.|deactivate|virtualenv|venv|ensurepip|corepack|nvm|pyenv|rustup|rustc|pipx ensurepath
        |git (?:config|status|log|show|diff|describe|rev-parse|branch|fetch|remote|ls-files|restore|submodule)
        |codecov|coveralls|codacy\S*|cc-test-reporter|diff-cover|genhtml|lcov|goveralls|sonar-scanner
        |coverage (?!run)\w+|(?:nyc|c8|tap) (?:report|check-coverage|merge)
        |go tool cover|go mod (?!download)\w+
        |build|pyproject-build|twine|check-wheel-contents|check-manifest|publint|attw|pkg-pr-new|size-limit
        |(?:uv|poetry|hatch|pdm|flit) (?:build|publish|config|cache|self|python|venv|tree|show|lock|env|check)
        |setup\.py (?:sdist|bdist\w*|check)
        |(?:uv )?pip (?:list|freeze|show|check|cache|config|debug|wheel|tree)
        |(?:npm|pnpm|yarn) (?:ls|list|config|cache|info|view|why|audit|outdated|pack|publish|store|set|dedupe)
        |pip-audit|safety|govulncheck|commitlint|towncrier|semantic-release|changeset|lychee|linkinator
        |husky|lefthook|simple-git-hooks|is-ci|pre-commit (?:install|install-hooks|autoupdate|gc|clean)
        |sphinx\S*|mkdocs|typedoc|jsdoc|cargo (?:doc|audit|deny|publish|package|tree|bench|clean|outdated)
        |gem (?:build|push|update)|bundle (?:config|list|env|audit)|dotnet (?:pack|publish|nuget|--info)
    """,
    Role.UNAVAILABLE: r"""
        sudo|apt|apt-get|add-apt-repository|dpkg|apk|yum|dnf|brew|choco|snap|systemctl|service|sysctl
        |docker|docker-compose|podman|kubectl|helm|kind|gh|aws|gcloud|az|ssh|scp|curl|wget|git|tar|unzip
        |redis-server|pg_ctl
        |hatch|conda|mamba|micromamba|pixi|nix|deno|just|task|mise|php\S*|composer|mysql|mongo\w*
        |(?:playwright|cypress|puppeteer) (?:install|install-deps|browsers)
        |(?:go|cargo) install (?:\S+ )*\.\S*
    """,
    Role.BROWSER_TEST: r"playwright|cypress|karma|wdio|testcafe|web-test-runner|wtr|vitest .*--browser\S*",
    Role.INSTALL: r"""
        (?:uv )?pip (?:install|uninstall|sync)|pip-sync|uv (?:sync|add|tool install)|pipx (?:install|inject)
        |maturin develop
        |(?:poetry|pdm|pipenv) (?:install|sync|add|update)|flit install|setup\.py (?:install|develop)
        |(?:npm|pnpm|yarn|bun) (?:ci|(?:clean-)?install|i|add|update|up|upgrade|rebuild|rm|remove|uninstall)
        |yarn(?: --\S+)*$|bundle(?: install| update|$)|gem install|go (?:get|install|mod download)
        |cargo (?:fetch|install|update|generate-lockfile)|dotnet (?:restore|tool)
    """,
    Role.DATABASE: r"""
        psql|createdb|createuser|pg_isready|redis-cli|alembic|(?:manage\.py|django-admin|django) migrate
        |(?:rails|rake) db:\S+|(?:prisma|knex|sequelize|drizzle-kit) (?:db|migrate|push)\S*
    """,
    Role.TEST: r"""
        pytest|py\.test|unittest|nose2?|nosetests|(?:twisted\.)?trial|green|stestr|ward|behave|doctest|virtue
        |(?:manage\.py|django-admin|django|setup\.py) test
        |jest|vitest|_?mocha|ava|tap|tape|uvu|jasmine|qunit|lab|borp|bnt|poku|(?:node|tsx) (?:\S+ )*--test
        |(?:bun|go|dotnet|react-scripts|ng|vp) test|gotestsum|ginkgo|cargo (?:test|nextest|llvm-cov|tarpaulin)
        |bats|prove|ctest|rspec|(?:rails|rake) (?:test|spec)|rake$
        |mvnw? (?!.*-D(?:skipTests|maven\.test\.skip))(?:\S+ )*(?:test|verify|package|install)
        |gradlew? (?!.*-x test)(?:\S+ )*(?:test|check|build)
    """,
    Role.CHECK: rf"""
        (?:black|isort|yapf|autopep8|prettier|oxfmt|ruff format|dotnet format) (?:\S+ )*
            (?:-c|-l(?! \d)|--check(?:-only)?|--list-different|--diff|--verify-no-changes
            |--exit-non-zero-on-format)
        |(?!.* (?:-o|--output-file)[ =])(?:\S+ )+--check
        |{"|".join(LINTERS)}
        |ruff(?! format)|pyrefly|pytype|(?:mypy\.)?stubtest|vulture|lint-imports|interrogate|slotscheck|prek
        |dprint check|biome (?!.*--write)\w+|(?:tsc|tsgo|vue-tsc) .*--noEmit|flow|svelte-check
        |go vet|revive|(?:gofmt|goimports|gofumpt) (?!.*-w)\S+|cargo clippy|rake (?:rubocop|standard)
        |mvnw? .*(?:spotless|checkstyle):check|gradlew? .*(?:spotlessCheck|checkstyle\w*)
    """,
    Role.FORMAT: r"""
        ruff|black|isort|yapf|autopep8|pyupgrade|prettier|oxfmt|biome|dprint|gofmt|goimports|gofumpt|rustfmt
        |(?:go|cargo) fmt|go generate|dotnet format
    """,
    Role.BUILD: r"""
        tsc|tsgo|tsup|tsdown|tshy|rollup|webpack|esbuild|babel|swc|unbuild|obuild|microbundle|vite|next
        |(?:go|cargo|dotnet) (?:build|check)|mvnw?|gradlew?|rake compile|cmake|meson|ninja|prisma generate
        |node-gyp|gcc|g\+\+|cc|clang|cython|cythonize|maturin|msgfmt|pybabel|setup\.py build\w*
    """,
    Role.FILES: r"mkdir|cp|mv|rm|ln|touch|chmod|sed|perl|patch|rimraf",
}
# Programs that run the rest of their command line, each with its options.
_WRAPPERS = r"""
    python[\d.]*(?: -[WX] ?\S+| -[bBdEIOsuP]+)*(?: -[bBdEIOsuP]*m)?
    |coverage run(?> --(?:source|omit|include|rcfile|context|data-file|concurrency) \S+| -\S+)*
    |(?:nyc|c8)(?! (?:report|check-coverage|merge))
        (?> (?:-[rxno]|--(?:reporter|exclude|include|lines|branches|functions|statements)) \S+| -\S+)*
    |istanbul cover(?: -\S+)*|(?:cross-env|env|dotenv)(?: -\S+)*|\w+=\S*|bundle exec
"""
_ALIASES = {"pip3": "pip", "pre_commit": "pre-commit", "bundler": "bundle", "richgo": "go", "gmake": "make"}
# Any other path is that of a script of the repository, which may have any name, even `test`.
_PROGRAM_PATH = re.compile(r"\S*bin/(?!test$|build$)[^/]+|\S*/(?:manage\.py|setup\.py|mvnw|gradlew)")
_NAME_HINTS = {
    Role.IRRELEVANT: r"docs?|bench\w*|publish|release|deploy|upload|report|audit|size|changelog|clean",
    Role.BROWSER_TEST: r"e2e|browsers?|playwright|cypress|karma",
    Role.FORMAT: r"fix|autofix",
    Role.CHECK: r"\w*lint\w*|typ(?:es?|ings?|echeck)|tsc|mypy|style|format\w*|\w*fmt|prettier|\w*vet",
    Role.BUILD: r"build|compile|bundle|generate|codegen|prepare",
    Role.INSTALL: r"install|bootstrap|setup|deps|dependencies|download|fetch",
    Role.DATABASE: r"migrat\w+|seed",
    Role.TEST: r"(?:run|unit|all)?tests?(?:uite)?|testing|specs?|unit|pytest",
}


def _compile(pattern: str, end: str) -> re.Pattern[str]:
    return re.compile("(?:" + re.sub(r"\n *", "", pattern) + f"){end}")


_ROLES = {role: _compile(pattern, r"(?![\w./:-])") for role, pattern in _PATTERNS.items()}
_WRAPPER = _compile(_WRAPPERS, " ")


def program_line(words: Sequence[str]) -> str:
    """Return a command as one line that starts with the name of the program that does the work."""
    line = " ".join(re.sub(r"\s", "_", word) for word in words)[:_MAX_LINE]
    while True:
        program, space, rest = line.partition(" ")
        if "=" not in program and _PROGRAM_PATH.fullmatch(program):
            program = posixpath.basename(program)
        if program == "node" and (
            script := re.match(r"(?:-\S+ )*\S*node_modules/\S*?([\w-]+)(?:\.[cm]?js)?(?!\S)", rest)
        ):
            line = script[1] + rest[script.end() :]
            continue
        line = _ALIASES.get(program, program) + space + rest
        if not (wrapper := _WRAPPER.match(line)):
            return re.sub(
                r"^(cargo|npm|pip|poetry)(?: \+\S+| -[a-vx-z]+| --silent| --quiet)+(?= )", r"\1", line
            )
        line = line[wrapper.end() :]


def role_of(words: Sequence[str]) -> Role:
    """Return the role of a command that calls a well-known program. The words are unquoted."""
    line = program_line(words)
    return next((role for role, pattern in _ROLES.items() if pattern.match(line)), Role.UNKNOWN)


def role_by_name(name: str, *, checks: Role = Role.CHECK) -> Role:
    """Return the role that the name of a script, a target or a step suggests.

    `checks` is the role for a name that only says that something is checked.
    """
    words = re.findall(r"[a-z0-9]+", name[:200].lower())
    if "and" in words and {"test", "tests"} & set(words):  # as in "Build and test"
        return Role.TEST
    for role, pattern in _NAME_HINTS.items():
        if any(re.fullmatch(pattern, word) for word in words):
            return role
    return checks if {"check", "checks", "checker", "verify", "validate"} & set(words) else Role.UNKNOWN
