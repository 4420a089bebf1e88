"""The sandbox, which is the only place where a repository's code runs.

Each of these imports only from those below it:

    setup/      installs a repository's dependencies, caches them, and provides trees that are ready to run
    testing/    runs a test command step by step, and collects its results
    languages/  detects each language's toolchain, drives its test runners and parses their reports
    backends/   runs one command in isolation, with bubblewrap or in a container
    network/    filters the network access that a dependency install gets

`project_discovery.py` finds the projects of a monorepo, and `projects.py` those that a change affects. The
other modules here are shared. `inside/` holds scripts that are copied into a sandbox.
"""
