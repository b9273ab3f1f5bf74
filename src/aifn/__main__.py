"""`python -m aifn`."""

from aifn.cli.main import main

main()
