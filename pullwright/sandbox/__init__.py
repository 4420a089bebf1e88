"""The sandbox, which is the only place where a repository's code runs.

Its parts, of which `setup/` is the entry point:

    setup/      chooses a recipe, installs and caches its dependencies, and provides trees that are ready
    recipes/    reads the recipes in a repository's workflows, and in the config of tox, nox and make
    testing/    runs a test command step by step, and collects its results
    languages/  detects each language's toolchain, drives its test runners and parses their reports
    backends/   runs one command in isolation, with bubblewrap or in a container
    toolchains/ finds or installs each toolchain in the version that a repository asks for
    network/    filters the network access that a dependency install gets

`project_discovery.py` finds the projects of a monorepo, and `projects.py` those that a change affects. The
other modules here are shared. `inside/` holds scripts that are copied into a sandbox.
"""
