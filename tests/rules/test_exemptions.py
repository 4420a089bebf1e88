"""Code in a folder such as docs/ or tests/ is exempt only if the application does not use it."""

import pytest

from pullwright.code.changed_files import load_changed_file
from pullwright.config import RepoConfig
from pullwright.review.rule_findings import scan_change
from tests.review.support import change_of, whole_files
from tests.rules.secret_examples import made_up

FAULTS = {
    "py": "eval(text)\n",
    "js": "eval(text)\n",
    "ts": "eval(text)\n",
    "tsx": "eval(text)\n",
    "vue": "<script>eval(text)</script>\n",
    "go": 'package p\nfunc f(line string) { exec.Command("sh", "-c", line) }\n',
    "rs": "fn f() { client.danger_accept_invalid_certs(true); }\n",
    "java": "class A { void f(String line) { Runtime.getRuntime().exec(line); } }\n",
    "cs": "class A { void F() { var hash = MD5.Create(); } }\n",
    "c": "void f(char *line) { system(line); }\n",
    "rb": "eval(text)\n",
    "php": "<?php\nsystem($line);\n",
    "sh": "eval $1\n",
    "tf": 'resource "aws_s3_bucket" "a" {\n  acl = "public-read"\n}\n',
    "Dockerfile": "FROM a\nRUN chmod 777 /a\n",
    "json": f'{{"password": "{made_up(14)}"}}\n',
}
GO_MOD = {"go.mod": "module git.invalid/acme/shop\n"}


async def flagged(change):
    sources = [load_changed_file(file, change.blobs) for file in change.files]
    return {each.path for each in (await scan_change(change, sources, RepoConfig(), trusted=True)).findings}


def faulty(path):
    return {path: FAULTS[path.replace("/", ".").rpartition(".")[2]]}


SHIPS = [
    ("shop/docs/views.py", {"shop/urls.py": "from shop.docs import views"}),
    ("shop/docs/views.py", {"shop/urls.py": "from .docs.views import find"}),
    ("shop/docs/views.py", {"shop/a/b.py": "from ..docs import (\r\n  a,  # b\r\n  views as v,\r\n)"}),
    ("src/shop/demo/run.py", {"src/shop/cli.py": "def f():\n    import os, shop.demo.run"}),
    ("shop/docs/__init__.py", {"main.py": "import shop.docs.other"}),
    (
        "shop/docs/views.py",
        {"urls.py": "include('shop.docs.urls')", "shop/docs/urls.py": "from . import views"},
    ),
    ("docs/admin.py", {"site/settings.py": "INSTALLED_APPS = [\n    'docs',\n]\n"}),
    ("shop/docs/models.py", {"settings.py": "LOCAL_APPS = ('shop.docs.apps.DocsConfig',)\n"}),
    ("docs/models.py", {"settings.py": "INSTALLED_APPS: list[str] = BASE + [  # ours (all)\n 'docs']"}),
    ("shop/docs/export.py", {"shop/tasks.py": "from .docs import export"}),
    ("shop/samples/auth.py", {"settings.py": "MIDDLEWARE = ['shop.samples.auth.Check']"}),
    ("lab/test_results.py", {"lab/app.py": "from lab import test_results"}),
    ("tests/util.py", {"app.py": "import examples.a", "examples/a.py": "from tests import util"}),
    ("shop/demo/cli.py", {"pyproject.toml": '[project.scripts]\nshop = "shop.demo.cli:main"'}),
    ("demo/server.py", {"Dockerfile": 'FROM a\nCMD ["python", "demo/server.py"]'}),
    ("demo/server.py", {"entrypoint.sh": "exec python demo/server.py"}),
    ("demo/wsgi.py", {"Procfile": "web: gunicorn demo.wsgi:app"}),
    ("src/docs/index.js", {"src/app.js": "app.use(require('./docs'))"}),
    ("src/docs/view.ts", {"src/app.ts": "export {\n  a,\n} from './docs/view.js'"}),
    ("src/samples/List.vue", {"src/router.ts": "const a = () => import('@/samples/List.vue')"}),
    ("src/docs/keys.json", {"src/app.js": "import keys from './docs/keys.json'"}),
    (
        "packages/docs/src/index.ts",
        {
            "apps/web/a.ts": "import a from '@acme/manual'",
            "packages/docs/package.json": '{"name": "@acme/manual"}',
        },
    ),
    ("app/docs/page.tsx", {}),
    ("web/src/pages/api/test.ts", {}),
    ("src/routes/demo/+server.ts", {}),
    ("app/docs/Search.tsx", {"app/docs/page.tsx": "import Search from './Search'"}),
    ("internal/docs/a.go", GO_MOD | {"main.go": 'import (\n\t_ "git.invalid/acme/shop/internal/docs"\n)'}),
    ("docs/a.go", {"main.go": 'import "shop/docs"'}),
    ("lab/test_result.go", {}),
    ("src/docs/view.rs", {"src/lib.rs": "pub mod docs;", "src/docs/mod.rs": "mod view;"}),
    ("src/main/java/lab/TestController.java", {}),
    ("src/shop/docs/Page.java", {"src/shop/App.java": "import shop.docs.Page;"}),
    ("src/shop/docs/Page.java", {"src/shop/App.java": "import shop.docs.*;"}),
    ("src/lab/BloodTest.java", {"src/lab/App.java": "class App { BloodTest a; }"}),
    ("Shop/Samples/Page.cs", {"Shop/Shop.csproj": '<Project Sdk="Microsoft.NET.Sdk.Web" />'}),
    ("src/Docs/Page.cs", {"src/Program.cs": "using Shop.Docs;"}),
    ("src/docs/render.c", {"src/main.c": '#include "docs/render.h"'}),
    ("lib/shop/docs/page.rb", {"lib/shop.rb": 'require "shop/docs/page"'}),
    ("lib/shop/docs/index_page.rb", {"lib/shop.rb": "Docs::IndexPage.new"}),
    ("app/controllers/docs/pages_controller.rb", {}),
    ("src/Docs/Page.php", {"src/Kernel.php": "<?php\nuse App\\Docs\\Page;"}),
    ("docs/view.php", {"index.php": "<?php require_once __DIR__ . '/docs/view.php';"}),
    ("public/demo/index.php", {}),
    ("app/models/ab_test.rb", {}),
    ("shop/management/commands/test_email.py", {}),
    ("netlify/functions/docs/index.js", {}),
    ("docs/lib.sh", {"bin/start": '#!/bin/sh\n. "$(dirname "$0")/../docs/lib.sh"'}),
    ("demo/serve.sh", {"start.sh": "exec ./demo/serve.sh"}),
    ("modules/docs/main.tf", {"main.tf": 'module "a" {\n  source = "./modules/docs"\n}'}),
    ("docs/Dockerfile", {"compose.yml": "services:\n  a:\n    build: ./docs"}),
]
EXEMPT = [
    ("tests/management/commands/test_email.py", {}),
    ("shop/management/commands/tests/test_email.py", {}),
    ("test/dummy/app/models/ab_test.rb", {}),
    ("shop/docs/views.py", {"shop/urls.py": "from shop import views  # not shop.docs.views"}),
    ("shop/docs/views.py", {"a.py": '"""Try:\n\nfrom shop.docs import views\n"""\n# "shop.docs.views"'}),
    ("shop/docs/conf.py", {"shop/urls.py": "from shop.docs import views"}),
    ("tests/utils.py", {"app.py": "import utils  # see tests"}),
    ("shop/tests/a.py", {"shop/__init__.py": "", "app.py": "from tests import a"}),
    (
        "tests/helpers.py",
        {"tests/test_a.py": "from tests import helpers", "conftest.py": "import tests.helpers"},
    ),
    ("tests/settings.py", {"runtests.py": "a = 'tests.settings'", "scripts/a.py": "import tests.settings"}),
    ("docs/tests/test_a.py", {"settings.py": "INSTALLED_APPS = ['docs']"}),
    ("tests/__init__.py", {"a.py": "find_packages(exclude=['tests'])"}),
    ("examples/a.py", {"examples/b.py": "import a", "docs/c.py": "import examples.a"}),
    (
        "test/setup.js",
        {"vitest.config.ts": "import './test/setup'", "src/setupTests.js": "import '../test/setup'"},
    ),
    ("benchmark/index.js", {"a.js": "require('benchmark'); // require('./benchmark')"}),
    (
        "test/index.js",
        {"a.js": "import '@playwright/test'", "package.json": '{"scripts": {"test": "node test/index.js"}}'},
    ),
    ("examples/blog/app/docs/page.tsx", {}),
    ("pages/__tests__/home.tsx", {}),
    ("pages/home.test.tsx", {}),
    ("docs/a_test.go", GO_MOD | {"main.go": 'import "git.invalid/acme/shop/docs"'}),
    (
        "test/a.go",
        GO_MOD
        | {"main.go": 'import "git.invalid/other/test"', "a_test.go": 'import "git.invalid/acme/shop/test"'},
    ),
    ("src/tests.rs", {"src/lib.rs": "#[cfg(test)]\nmod tests;"}),
    ("src/test/java/shop/AppTest.java", {"src/main/java/shop/App.java": "/** See AppTest. */ class App {}"}),
    ("samples/web/src/main/java/App.java", {}),
    ("Shop.Tests/A.cs", {"Shop.Tests/Shop.Tests.csproj": "<Project />", "Shop/Shop.csproj": "<Project />"}),
    ("Checks/CartTests.cs", {"Checks/Checks.csproj": '<PackageReference Include="xunit" />'}),
    ("spec/helper.rb", {"Rakefile": "require './spec/helper'", "lib/a.rb": "require 'helper'"}),
    ("tests/TestCase.php", {"src/A.php": "<?php use PHPUnit\\Framework\\TestCase;"}),
    ("examples/a.c", {"Makefile": "a: examples/a.c", "build.sh": "cc examples/a.c"}),
    ("shop/test_helpers.go", {}),
    ("tests/run.sh", {"all.sh": "./tests/run.sh"}),
    ("examples/a/main.tf", {"examples/b/main.tf": 'module "a" {\n  source = "../a"\n}'}),
]


@pytest.mark.parametrize(("path", "others"), SHIPS)
async def test_code_that_the_application_uses_gets_the_rules(path, others):
    assert await flagged(whole_files(faulty(path) | others)) == {path}


@pytest.mark.parametrize(("path", "others"), EXEMPT)
async def test_real_tests_and_examples_are_exempt(path, others):
    assert await flagged(whole_files(faulty(path) | others)) == set()


async def test_the_importers_may_be_unchanged_files(tmp_path):
    before = {
        "shop/urls.py": "urlpatterns = [path('', include('shop.docs.urls'))]\n",
        "shop/docs/urls.py": "from . import views\n",
        "wéb app/main.js": "import './Samples/list.js'\n",
    }
    shipping = faulty("shop/docs/views.py") | faulty("wéb app/Samples/list.js")
    change = await change_of(tmp_path, before, shipping | faulty("shop/docs/conf.py") | faulty("tests/a.py"))
    assert await flagged(change) == shipping.keys()


async def test_old_code_is_new_only_if_it_did_not_ship_before(tmp_path):
    before = faulty("docs/a.py") | faulty("docs/b.py") | {"app.py": "import docs.a\n"}
    after = dict.fromkeys(("docs/a.py", "docs/b.py"), f"import os\n{FAULTS['py']}")
    change = await change_of(tmp_path, before, after | {"app.py": "import docs.a, docs.b\n"})
    assert await flagged(change) == {"docs/b.py"}


async def test_a_new_import_makes_an_unchanged_file_new(tmp_path):
    before = faulty("docs/old.py") | faulty("docs/helper.py") | faulty("docs/unused.py")
    before |= {"docs/views.py": "from . import helper\n", "app.py": "import docs.old\n"}
    change = await change_of(tmp_path, before, {"app.py": "import docs.old\nimport docs.views\n"})
    assert await flagged(change) == {"docs/helper.py"}
