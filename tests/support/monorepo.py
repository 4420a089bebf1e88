"""Sample monorepos: a uv plus pnpm workspace, and plain folders that need nothing installed."""

import json

CONFIG = ".github/pullwright.yml"


def python_member(folder, source, test, *needs):
    name = folder.rpartition("/")[2]
    manifest = f'[project]\nname = "shop-{name}"\nversion = "1"\n'
    manifest += f"dependencies = {json.dumps([f'shop_{each}>=1' for each in needs])}\n"
    manifest += '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n[tool.uv.sources]\n'
    manifest += "".join(f"shop-{each} = {{workspace = true}}\n" for each in needs)
    return {
        f"{folder}/pyproject.toml": manifest,
        f"{folder}/src/shop_{name}/__init__.py": source,
        # One name in every project, which a single run of pytest could not even collect.
        f"{folder}/tests/test_it.py": f"from shop_{name} import *\n\n\ndef test_it():\n    assert {test}\n",
    }


def node_test(name, expression, expected):
    check = f"require('node:assert').equal({expression}, {expected!r})"
    return f"require('node:test')({name!r}, () => {check})\n"


def node_member(folder, test, *needs, build=None):
    manifest = {
        "name": f"@shop/{folder.rpartition('/')[2]}",
        "main": "dist/index.js" if build else "index.js",
        "scripts": {"test": "node --test"} | ({"build": build} if build else {}),
        "dependencies": {f"@shop/{each}": "workspace:*" for each in needs},
    }
    return {f"{folder}/package.json": json.dumps(manifest), f"{folder}/it.test.js": test}


WORKSPACE = {
    ".gitignore": "dist/\nnode_modules/\n",
    "README.md": "A shop.\n",
    "pyproject.toml": (
        '[tool.uv.workspace]\nmembers = ["libs/*", "services/*"]\n[dependency-groups]\ndev = ["pytest"]\n'
    ),
    **python_member("libs/money", "def cents(euros):\n    return int(euros * 100)\n", "cents(1) == 100"),
    **python_member(
        "libs/tax",
        "from shop_money import cents\n\n\ndef gross(euros):\n    return cents(euros) * 2\n",
        "gross(1) == 200",
        "money",
    ),
    **python_member("services/api", "from shop_tax import gross\n", "gross(0.001) == 0", "tax"),
    **python_member("services/mail", "SENDER = 'shop'\n", "SENDER"),
    "package.json": json.dumps({"packageManager": "pnpm@9.15.9", "scripts": {"test": "pnpm -r test"}}),
    "pnpm-workspace.yaml": "packages: ['web/*']\n",
    "pnpm-lock.yaml": """lockfileVersion: '9.0'
settings: {autoInstallPeers: true, excludeLinksFromLockfile: false}
importers:
  .: {}
  web/format: {}
  web/icons: {}
  web/site:
    dependencies:
      '@shop/format': {specifier: 'workspace:*', version: 'link:../format'}
""",
    **node_member(
        "web/format",
        node_test("formats", "typeof require('./dist')", "function"),
        build="mkdir -p dist && cp index.js dist/",
    ),
    "web/format/index.js": "module.exports = (cents) => `${cents / 100}`\n",
    **node_member("web/site", node_test("loads", "typeof require('@shop/format')", "function"), "format"),
    **node_member("web/icons", node_test("exists", "'x'", "x")),
}


def unit_test(module, check, name="test_it"):
    start = f"import sys\nimport unittest\n\nsys.path.append('../lib')\nfrom {module} import *\n\n\n"
    return f"{start}class T(unittest.TestCase):\n    def {name}(self):\n        assert {check}\n"


FOLDERS = {
    "lib/pyproject.toml": "",
    "lib/calc.py": "def add(a, b):\n    return a - b\n",
    "lib/test_it.py": unit_test("calc", "add(0, 0) == 0"),
    "app/pyproject.toml": '[tool.paths]\nlib = "../lib"\n',
    "app/test_it.py": unit_test("calc", "add(1, 0) == 1"),
    "other/pyproject.toml": "",
    "other/test_it.py": unit_test("os", "True"),
}
