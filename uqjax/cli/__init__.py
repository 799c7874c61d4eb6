"""The `uqjax` command.

Each subcommand is a module with `add_arguments` and `main`, and `parse` if argparse is not enough.
"""

import argparse
import atexit
import gc
import logging
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from uqjax import _flax, _memory
from uqjax.cli._streams import whole_writes
from uqjax.cli._table_flags import with_bare_header
from uqjax.errors import UsageError

__all__ = ["main"]

_COMMANDS = {
    "run": "run a study",
    "report": "redraw a report from stored results",
    "merge": "join runs of one study with other seeds or methods",
    "evaluate": "score logits from any framework",
    "compare": "find the method to trust on your own data",
    "assess": "judge a model that you already have, by its logits and features",
    "predict": "classify new data with a compared model, or guard an assessed one",
    "export": "write a compared model or a guard as one function that needs only JAX",
}
_TRAINING = ("run", "compare")
_COMPILING = (*_TRAINING, "predict")
_BUSY_TPU = re.compile(r"(TPU|libtpu\.so)( is)? already in use|/dev/(vfio|accel).*busy")
_FREE_THE_TPU = """\
One process owns a TPU until it ends, and a notebook does once any cell has used JAX. Either:
  - Run the command in the notebook's own process: write `%run -m` in place of `!python -m`, or
    `%run -m uqjax` in place of `!uqjax`.
  - Restart the session, and call `jax.config.update("jax_platforms", "cpu")` before any cell uses
    JAX. The cells then use the CPU, and commands get the TPU.
  - Outside a notebook, end the other process, or set JAX_PLATFORMS=cpu to do without the TPU."""


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, 1 if a method failed, or 2 for a user's mistake. Our own faults raise.

    Without `argv` it is the process's own command, and Ctrl-C ends the process with code 130.
    """
    own_process = argv is None and "ipykernel" not in sys.modules  # `%run` shares a notebook's.
    if own_process and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _exit_at_once)
    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)  # It logs each error that it raises.
    argv = with_bare_header(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="uqjax", description="Which uncertainty method to trust on your data."
    )
    subparsers = parser.add_subparsers(dest="command", required=True)
    commands = {
        name: subparsers.add_parser(name, help=text, description=text, allow_abbrev=False)
        for name, text in _COMMANDS.items()
    }
    try:
        if not argv or argv[0] not in commands:
            parser.parse_args(argv)  # Prints the help or the mistake, and exits.
        if own_process:  # Imports, tracing and the exit would spend an eighth in collecting.
            gc.set_threshold(100_000)
            atexit.register(gc.freeze)
        # Only the chosen command is imported, since each loads different heavy libraries.
        module = _flax.import_module(f"uqjax.cli.{argv[0]}")
        command = commands[argv[0]]
        module.add_arguments(command)
        args = getattr(module, "parse", argparse.ArgumentParser.parse_args)(command, argv[1:])
        if argv[0] in _TRAINING:
            _flax.require()  # Before any data is read.
        if own_process:
            gc.freeze()
        if own_process and argv[0] in _COMPILING:
            _tune_jax()
        with whole_writes():
            return module.main(args)
    except (UsageError, OSError) as error:
        print(f"uqjax: error: {error}", file=sys.stderr)
        return 2
    except RuntimeError as error:
        if not _BUSY_TPU.search(str(error)):
            raise
        print(f"uqjax: error: {error}\n{_FREE_THE_TPU}", file=sys.stderr)
        return 2


def _tune_jax() -> None:
    """Settings for the whole process, which a library must leave to its caller."""
    _memory.limit_pools(os.cpu_count() or 1)
    import jax

    from uqjax.cli import _program_cache

    _program_cache.enable()
    # Otherwise all threads queue for a few executors, and short programs wait behind long ones.
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def _exit_at_once(*_: object) -> NoReturn:
    """Ends as a kill would, which every file that uqjax writes survives.

    A `KeyboardInterrupt` is less safe. Python drops one that arrives in JAX's garbage collection
    hook, and libraries wrap it in errors of their own, which would pass for a failed method.
    """
    try:
        if terminals := [stream for stream in (1, 2) if os.isatty(stream)]:
            os.write(terminals[0], b"\r\x1b[K\x1b[?25h")  # Erases the bar, and shows the cursor.
        os.write(2, b"uqjax: interrupted. The same command goes on from here.\n")
    finally:  # Ctrl-C may have ended the other end of a pipe too.
        os._exit(130)
