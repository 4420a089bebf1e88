"""`python -m app.cli`, which is how `serve` starts its workers."""

from app.cli import main

main()
