"""Classifies files as source, tests, examples, generated and so on, by their path and by .gitattributes."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase, translate
from pathlib import PurePosixPath

from pullwright.git.repository import Repository
from pullwright.gitignore import matches
from pullwright.text import decode

_PROGRAM_SUFFIX_LIST = """
    .py .pyi .pyw .js .jsx .mjs .cjs .ts .tsx .mts .cts .vue .svelte .astro
    .c .h .cc .cpp .cxx .hpp .cs .fs .go .rs .zig .java .kt .kts .scala .groovy .gradle .clj .swift .m .mm
    .dart .rb .rake .erb .php .pl .pm .lua .r .jl .ex .exs .erl .hs .ml .sol .pyx .pth .sql .html .htm
    .sh .bash .zsh .fish .ps1 .psm1 .bat .cmd .vb .vbs .tf .nix .cmake .mk .hh .hxx .cu .tofu .ksh
    .cljs .cljc .sc .fsx .elm .nim .cr .d .pas .cob .cbl .f90 .tcl .lisp .el .rkt .scm .asm .coffee .gd
    .cls .trigger .abap .vy .move .bicep .hcl .pls .plsql .psql .pks .pkb .awk .ipynb
    .jsp .jspx .jspf .asp .aspx .ascx .cshtml .vbhtml .razor .cfm .cfc .phtml .xhtml .xsl .xslt
    .j2 .jinja .jinja2 .njk .twig .liquid .hbs .handlebars .mustache .ejs .pug .haml .slim .eex .heex
    .ftl .ftlh .vm .gsp .tpl .tmpl .gohtml .templ .mako .gleam .hx .purs .res .odin .ada .adb
"""
_PROGRAM_SUFFIXES = set(_PROGRAM_SUFFIX_LIST.split())
_PROGRAM_NAMES = "dockerfile* containerfile makefile jenkinsfile rakefile"
_SETTINGS_NAMES = "*.yml *.yaml *.toml gemfile package.json"
_DATA_SUFFIXES = ".txt .md .json .xml .csv .ini .cfg .conf .config .properties"
_NOTICES = "readme* changelog* license* authors*"
_TEST_FOLDER = re.compile(
    r"(?:^|/)(?:(?i:tests?|specs?|__tests__|__mocks__|testdata|e2e|(?:unit|integration)[-_]?tests?)"
    r"|[\w.]+\.\w*Tests?)/"
)
_TEST_NAME = re.compile(
    r"(?:^|/)(?:tests?\.\w+|conftest\.py|test[_-][^/]*|[^/]*(?:[._-]tests?|[._]spec|_unittest|\.test-d)\.\w+"
    r"|[^/]+\.bats|x?t/.+\.t"
    r"|(?:[^/]*[a-z0-9](?:Tests?|IT)|Test[A-Z][^/]*)\.(?:java|kt|cs|php|scala|swift))$"
)
_EXAMPLE_FOLDER = re.compile(
    r"(?i)(?:^|/)(?:_?examples?|samples?|demos?|docs?|tutorials?|bench(?:es|marks?)?)/"
)
# On the JVM, `com/example` is a package's name.
_PACKAGE_FOLDERS = re.compile(r"(?<=/main/)(?:java|kotlin|scala)/.*/")
_SKIPPED_NAMES = {
    "lock file": """
        *.lock *.lockb *.lockfile *.lock.json .terraform.lock.hcl package-lock.json npm-shrinkwrap.json
        pnpm-lock.yaml go.sum go.work.sum package.resolved pylock.toml
    """,
    "minified": "*.min.js *.min.mjs *.min.css *-min.js",
    "generated": """
        *.js.map *.mjs.map *.cjs.map *.ts.map *.css.map *.snap *.generated.* *.designer.cs *.g.dart pkg-info
        *_pb2.py *_pb2.pyi *_pb2_grpc.py *_pb.js *.pb.go *.pb.cc *.pb.h
    """,
}
_SKIPPED_FOLDERS = {
    "vendored": """
        vendor _vendor vendored thirdparty third_party third-party 3rdparty 3rd_party 3rd-party
        node_modules bower_components site-packages
    """,
    "generated": "dist __generated__",
}
# What Yarn, CocoaPods and Carthage install. `Pods` anywhere else is as likely to be about Kubernetes.
_INSTALLED = re.compile(
    r"(?:^|/)(?:\.yarn/(?:releases|plugins|sdks|unplugged)/|\.pnp\.(?:c?js|loader\.mjs)$|Carthage/Checkouts/)"
    r"|(?:^|(?:^|/)(?:ios|macos)/)Pods/"
)
_SKIPPED_FOLDER_SETS = {reason: frozenset(names.split()) for reason, names in _SKIPPED_FOLDERS.items()}
_SKIPPED_NAME_PATTERNS = {
    reason: re.compile("|".join(map(translate, globs.split()))) for reason, globs in _SKIPPED_NAMES.items()
}

_LINGUIST_ATTRIBUTES = {"linguist-generated": "generated", "linguist-vendored": "vendored"}


def is_source(path: str) -> bool:
    """Return whether the file is code, a template or settings such as YAML."""
    return is_program(path) or _name_matches(path, _SETTINGS_NAMES)


def is_program(path: str) -> bool:
    """Return whether the file is code or a template, as opposed to settings such as YAML."""
    return _suffix(path) in _PROGRAM_SUFFIXES or _name_matches(path, _PROGRAM_NAMES)


def is_data(path: str) -> bool:
    """Return whether the file is plain data or text, such as JSON or CSV, or has no suffix."""
    return _suffix(path) in ("", *_DATA_SUFFIXES.split())


def is_prose(path: str) -> bool:
    return _suffix(path) in (".md", ".rst", ".adoc")


def is_documentation(path: str) -> bool:
    """Return whether the file is prose or a notice such as LICENSE. No test can show a change to one."""
    return is_prose(path) or (_suffix(path) in ("", ".txt") and _name_matches(path, _NOTICES))


def is_test(path: str) -> bool:
    return bool(_TEST_FOLDER.search(_PACKAGE_FOLDERS.sub("", path)) or _TEST_NAME.search(path))


def is_example(path: str) -> bool:
    """Return whether the file is an example, documentation or a benchmark: code that does not ship."""
    return bool(_EXAMPLE_FOLDER.search(_PACKAGE_FOLDERS.sub("", path)))


def skip_reason(path: str) -> str | None:
    """Return why nobody edits this file by hand, such as "lock file", if its path tells."""
    if _INSTALLED.search(path):
        return "vendored"
    *folders, name = path.lower().split("/")
    by_name = (reason for reason, pattern in _SKIPPED_NAME_PATTERNS.items() if pattern.match(name))
    by_folder = (reason for reason, names in _SKIPPED_FOLDER_SETS.items() if not names.isdisjoint(folders))
    return next(by_name, None) or next(by_folder, None)


def _suffix(path: str) -> str:
    return PurePosixPath(path).suffix.lower()


def _name_matches(path: str, globs: str) -> bool:
    """Match only the file's own name, so that a folder called `x.lock` hides nothing."""
    name = path.rpartition("/")[2].lower()
    return any(fnmatchcase(name, glob) for glob in globs.split())


async def read_attributes(repo: Repository, rev: str) -> dict[str, str]:
    """Return the text of each .gitattributes file, by folder."""
    alike = await repo.find_entries(rev, r"\.gitattributes")
    entries = [entry for entry in alike if f"/{entry.path}".endswith("/.gitattributes")]
    blobs = await repo.read_blobs(entry.id for entry in entries)
    return {str(PurePosixPath(entry.path).parent): decode(blobs.get(entry.id, b"")) for entry in entries}


def linguist_marks(path: str, attributes: Mapping[str, str]) -> dict[str, bool]:
    """Return the marks by which a repository tells GitHub that a file is generated or vendored.

    For example {"generated": True}. False means that a mark is turned off. Deeper files and later lines win.
    """
    marks: dict[str, bool] = {}
    for folder in reversed(PurePosixPath(path).parents):
        for line in attributes.get(str(folder), "").splitlines():
            if "linguist-" not in line:
                continue
            pattern, *words = line.split()
            if not _attribute_pattern_matches(pattern, PurePosixPath(path).relative_to(folder)):
                continue
            for word in words:
                name, _, value = word.lstrip("-!").partition("=")
                if name in _LINGUIST_ATTRIBUTES:
                    marks[_LINGUIST_ATTRIBUTES[name]] = word[0] not in "-!" and value != "false"
    return marks


def _attribute_pattern_matches(pattern: str, path: PurePosixPath) -> bool:
    """Match a .gitattributes pattern. Unlike in .gitignore, matching a folder does not match its files."""
    if pattern.startswith(("#", "!")) or not fnmatchcase(path.name, pattern.rpartition("/")[2]):
        return False
    try:
        return matches(str(path), [pattern])
    except ValueError:
        return False
