"""The base class of all commands: maps exceptions to error messages and exit statuses."""

import atexit
import gc
import io
import logging
import os
import sys
from typing import Any

import click

from cifar10.errors import InputError, Interrupted, TrainingFailed
from cifar10.terminal import format_train_command

TRUST_CODE_OPTION = click.option(
    "--trust-code",
    is_flag=True,
    help="Execute the run directory's Python code, even if you have not trained with it.",
)


class Command(click.Command):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.context_settings["help_option_names"] = ["-h", "--help"]

    def invoke(self, ctx: click.Context) -> Any:
        from data_utils import DataError

        if isinstance(sys.stdout, io.TextIOWrapper):  # any file or class name can be printed
            sys.stdout.reconfigure(errors="backslashreplace")
        for package in ("cifar10", "data_utils"):
            logger = logging.getLogger(package)
            logger.handlers, logger.propagate = [logging.StreamHandler()], False
            logger.setLevel(logging.INFO)
        atexit.register(gc.freeze)  # otherwise Python spends seconds freeing graphs at exit
        try:
            return super().invoke(ctx)
        except Interrupted as error:
            is_rerun = ctx.command.name != "train"
            command = "the same command" if is_rerun else format_train_command(error.run_dir)
            message, status = f"{error}\nTo resume, run: {command}", 128 + error.signal_number
        except KeyboardInterrupt:
            message, status = "Stopped.", 130
        except BrokenPipeError:
            raise  # click exits silently, as `| head` expects
        except (InputError, DataError, OSError) as error:
            message, status = f"Error: {error}", 2
        except MemoryError:
            hint = "Close other programs, or lower data.image_size or train.group_size."
            message, status = f"Error: Out of memory. {hint}", 1
        except TrainingFailed as error:
            message, status = f"Error: {error}", 1
        try:
            click.echo(message, err=True)
        finally:
            sys.exit(status)


def split_arguments(arguments: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    """Split [CONFIG] [key=value ...]. A run directory's name may also contain `=`."""
    if arguments:
        key, equals, _ = arguments[0].partition("=")
        if not equals or os.path.dirname(key) or os.path.exists(arguments[0]):
            return arguments[0], arguments[1:]
    return "quick", arguments
