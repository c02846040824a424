"""The command line. Each command parses its arguments, calls the library and reports; no other package prints."""

import os
from importlib import import_module
from typing import Any, NoReturn, cast

import click

from synth.commands.process import INTERRUPTED_EXIT_CODE, run_and_exit
from synth.runtime.errors import InputError

COMMANDS = ("grow", "tile", "fill", "clear", "index", "classify", "demo", "paint")
_SHELL_EXPANDS_WILDCARDS = os.name != "nt"
_UNEXPANDED_ARGUMENTS = object()  # the context object when no shell has expanded wildcards


class _LazyGroup(click.Group):
    """A group that imports each command on demand, and prints input errors as one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import and return the command `cmd_name`, or return None if it is unknown."""
        if cmd_name not in COMMANDS:
            return None
        return cast(click.Command, getattr(import_module(f"synth.commands.{cmd_name}"), cmd_name))

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        """Resolve the command, expand wildcards if no shell did, and prefix `./` to paths that start with a dash."""
        name, command, arguments = super().resolve_command(ctx, args)
        if command and ctx.obj is _UNEXPANDED_ARGUMENTS:
            from synth.commands.wildcards import expand_wildcards

            arguments = expand_wildcards(command, arguments)
        flags = {flag for parameter in command.get_params(ctx) for flag in parameter.opts} if command else ()
        dashed_paths = {
            argument
            for argument in arguments
            if argument.startswith("-") and argument not in flags and os.path.lexists(argument)
        }
        # An existing file whose name starts with a dash must not be parsed as an option.
        return name, command, [f"./{argument}" if argument in dashed_paths else argument for argument in arguments]

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command, converting usage, input, OS and memory errors to one line and Ctrl-C to status 130."""
        try:
            return super().invoke(ctx)
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            raise click.UsageError(" ".join(error.format_message().split())) from error  # without the usage lines
        except BrokenPipeError:
            raise
        except (InputError, OSError, MemoryError) as error:
            from synth.commands.terminal import format_error

            raise click.ClickException(format_error(error)) from error
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED_EXIT_CODE)


@click.group(
    "synth", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="synth-by-example")
def cli() -> None:
    """Example-based texture synthesis, object removal and classification."""


def main() -> NoReturn:
    """Run the command line and exit the process. To call it from Python, use `cli`."""
    run_and_exit(
        lambda: cli.main(
            prog_name="synth",
            windows_expand_args=False,
            obj=None if _SHELL_EXPANDS_WILDCARDS else _UNEXPANDED_ARGUMENTS,
        )
    )
