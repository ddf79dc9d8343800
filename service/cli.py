"""The `smc` command."""

import gc
import sys

_INTERRUPTED = 130


def main() -> None:
    # Imports leave no garbage, and collections that scan the libraries would slow the start and
    # later stall every request.
    gc.disable()
    try:
        from service.commands import chosen_command

        command = chosen_command()
        gc.freeze()
    finally:
        gc.enable()
    try:
        command()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
