"""The `aifn` command, and `python -m aifn`."""

import gc


def main() -> None:
    """Run the command line.

    What the imports make lasts to the end, so searching it for garbage, while it is made and again
    at exit, would only cost a tenth of a call's time.
    """
    gc.disable()
    from aifn.cli.main import run

    gc.freeze()
    gc.enable()
    run()


if __name__ == "__main__":
    main()
