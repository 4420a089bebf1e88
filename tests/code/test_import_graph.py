import pytest

# Each importer, what it says, and the files that this leads to. Those need only exist.
CASES = {
    "src/app/views.py": (
        "import json, app.models\nfrom . import forms\n"
        "from .util.text import slug\nfrom app import VERSION\n",
        {
            "src/app/models.py": "",
            "src/app/forms.py": "",
            "src/app/util/text.py": "",
            "src/app/__init__.py": "",
        },
    ),
    "web/src/ui/page.tsx": (
        'import a from "./button.js"; import b from "../store"; import c from "@/api/client";\n'
        'import React from "react"; export * from "@acme/kit"; const d = await import("./lazy");\n',
        {
            "web/src/ui/button.tsx": "",
            "web/src/store/index.ts": "",
            "web/src/api/client.ts": "",
            "web/src/ui/lazy.js": "",
            "packages/kit/src/index.ts": "",
        },
    ),
    "svc/cmd/main.go": (
        'package main\nimport ("fmt"; "example.test/svc/store")\nfunc main() { store.Open() }\n',
        {"svc/store/open.go": "package store\nfunc Open() {}\n"},
    ),
    "core/src/net/client.rs": (
        "use std::io;\nuse crate::{config::Config, net::wire};\nuse super::pool::Pool;\nmod retry;\n",
        {
            "core/src/config.rs": "",
            "core/src/net/wire/mod.rs": "",
            "core/src/net/pool.rs": "",
            "core/src/net/client/retry.rs": "",
        },
    ),
    "src/main/java/shop/web/Api.java": (
        "package shop.web;\nimport java.util.List;\nimport shop.cart.Cart;\nimport static shop.Money.zero;\n",
        {
            "src/main/java/shop/cart/Cart.java": "package shop.cart;\npublic class Cart {}\n",
            "src/main/java/shop/Money.java": "package shop;\npublic class Money {}\n",
        },
    ),
    "native/src/main.c": (
        '#include <stdio.h>\n#include "local.h"\n#include <lib/api.h>\n',
        {"native/src/local.h": "", "native/include/lib/api.h": ""},
    ),
    "gem/lib/shop.rb": (
        'require "json"\nrequire "shop/cart"\nrequire_relative "helpers"\n',
        {"gem/lib/shop/cart.rb": "", "gem/lib/helpers.rb": ""},
    ),
    "Web/Api.cs": (
        "using System;\nusing Shop.Orders;\nclass Api { Order order; }\n",
        {"Orders/Order.cs": "namespace Shop.Orders { public class Order {} }\n"},
    ),
    "php/src/Web/Api.php": (
        "<?php\nuse Shop\\Stock\\{Item};\nrequire_once __DIR__ . '/boot.php';\n",
        {
            "php/src/Stock/Item.php": "<?php\nnamespace Shop\\Stock;\nclass Item {}\n",
            "php/src/Web/boot.php": "",
        },
    ),
}
# Manifests, and same-named files that no import may lead to.
OTHERS = {
    "packages/kit/package.json": '{"name": "@acme/kit"}',
    "svc/go.mod": "module example.test/svc\n",
    "core/src/lib.rs": "",
    "src/app/json.py": "",
    "web/src/ui/react.ts": "",
    "svc/store/close.go": "package store\nfunc Close() {}\n",
    "native/compat/stdio.h": "",
    "gem/lib/shop/json.rb": "",
    "Orders/Invoice.cs": "namespace Shop.Orders { public class Invoice {} }\n",
}


@pytest.mark.parametrize("importer", CASES)
async def test_imports_lead_to_files_in_both_directions(codebase, importer):
    text, imported = CASES[importer]
    code = codebase(OTHERS | imported | {importer: text})
    assert await code.query(lambda index: index.graph.imports(importer)) == sorted(imported)
    importers = await code.query(lambda index: [index.graph.importers(path) for path in imported])
    assert importers == [[importer]] * len(imported)


async def test_an_unchanged_file_finds_a_module_that_has_just_been_added(codebase):
    def imports(index):
        return index.graph.imports("a.py")

    assert await codebase({"a.py": "import b\n"}).query(imports) == []
    assert await codebase({"b.py": "x = 1\n"}).query(imports) == ["b.py"]


@pytest.mark.parametrize(
    ("importer", "text", "imported", "others"),
    [
        (
            "a/run.go",
            "package a\nfunc Run() { open(); fake() }\n",
            {"a/open.go": "package a\nfunc open() {}\n"},
            {"a/a_test.go": "package a\nfunc fake() {}\n", "b/open.go": "package b\nfunc open() {}\n"},
        ),
        (
            "flags.go",
            "package main\nfunc flags() { _ = 1 }\n",
            {},
            {"main.go": "package main\nvar _ Runner = Job{}\nfunc main() {}\n"},
        ),
        (
            "page.php",
            "<?php\nnamespace Shop;\necho _('Hello');\n",
            {"words.php": "<?php\nnamespace Shop;\nfunction _($text) { return $text; }\n"},
            {},
        ),
        (
            "test/CartTest.java",
            "package shop.web;\nclass CartTest { Cart cart; Money money; }\n",
            {"main/Cart.java": "package shop.web;\nclass Cart {}\n"},
            {
                "Money.java": "package shop;\nclass Money {}\n",
                "Tax.java": "package shop.web;\nclass Tax {}\n",
            },
        ),
        (
            "Api.cs",
            "namespace Shop.Web;\nclass Api { Money money; Order order; }\n",
            {"Money.cs": "namespace Shop;\nclass Money {}\n"},
            {"Order.cs": "namespace Shop.Orders;\nclass Order {}\n"},
        ),
        (
            "Api.php",
            "<?php\nnamespace Shop;\nnew Cart();\n",
            {"Cart.php": "<?php\nnamespace Shop;\nclass Cart {}\n"},
            {"old/Cart.php": "<?php\nnamespace Old;\nclass Cart {}\n"},
        ),
        (
            "src/net.rs",
            "fn run() { crate::log::say(); wire::send(); }\nuse wire::Frame;\nmod tests { use super::*; }\n",
            {"src/log.rs": "", "wire/src/lib.rs": ""},
            {"src/lib.rs": "", "wire/Cargo.toml": '[package]\nauthors = ["a"]\nname = "wire"\n'},
        ),
        ("bin/tool", "#!/usr/bin/env ruby\nrequire 'shop'\n", {"lib/shop.rb": ""}, {}),
    ],
)
async def test_implicit_and_indirect_imports_are_resolved(codebase, importer, text, imported, others):
    code = codebase(others | imported | {importer: text})
    assert await code.query(lambda index: index.graph.imports(importer)) == sorted(imported)
