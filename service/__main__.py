"""`python -m service` is the `smc` command."""

from service.cli import main

main()
