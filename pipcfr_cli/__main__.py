"""`python -m pipcfr_cli` is the `pipcfr` command."""

from pipcfr_cli.cli import main

main()
