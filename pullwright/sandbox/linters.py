"""Names the well-known linters and type checkers: programs whose usual work is only to check code."""

LINTERS = (
    *("flake8", "pylint", "pyflakes", "pycodestyle", "pydocstyle", "bandit"),
    *("mypy", "pyright", "basedpyright", "ty"),
    *("eslint", "standard", "semistandard", "ts-standard", "xo", "jshint", "tslint", "oxlint", "stylelint"),
    *("knip", "tsd", "tstyche"),
    *("golangci-lint", "staticcheck", "golint", "rubocop", "standardrb"),
    *("pre-commit", "shellcheck", "yamllint", "markdownlint", "markdownlint-cli2", "codespell", "cspell"),
)
