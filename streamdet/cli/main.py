"""The `streamdet` command. A subcommand's module is imported only when it runs, so `--help` is quick."""

import gc
import os
import sys
from importlib import import_module
from typing import Any, cast

import click

from streamdet.cli.output import say
from streamdet.errors import StreamdetError

COMMANDS = {
    "demo": "Watch the detector recover when a simulated sensor drifts.",
    "calibrate": "Make a detector from labelled files.",
    "compare": "Rank the installed densities on labelled files.",
    "backtest": "Test the detector on a recording, with labels that arrive late.",
    "score": "Score each row of a file, and print CSV.",
    "serve": "Run the detector on live feeds, and send out its alarms.",
    "replay": "Send a file to a running server.",
    "watch": "Show alarms and events as they happen.",
    "alarms": "List stored alarms.",
    "explain": "Show why an alarm was raised.",
    "acknowledge": "Mark an alarm as seen, and end its reminders.",
    "shelve": "Stop sending a source's alarms for a time.",
    "test-alarm": "Send a test alarm to the outputs.",
    "status": "Show the calibration, the achieved rates and sensor health.",
    "report": "Write a calibration's plots as one HTML file.",
    "label": "Add, correct, withdraw or list labels.",
    "export": "Write the buffer of labelled samples to a file.",
    "recalibrate": "Fit the labelled samples again, and adopt the result if safe.",
    "rollback": "Restore an earlier calibration and its buffer.",
    "backup": "Copy a detector to a folder, even while it runs.",
    "keys": "Create, list and revoke clients' keys.",
    "sign-in": "Print a link that signs someone in to the console.",
    "plugins": "List the installed densities, or check one.",
}
_MODULES = {
    "watch": "alarms",
    "explain": "alarms",
    "shelve": "acknowledge",
    "rollback": "recalibrate",
    "export": "label",
}


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        gc.set_threshold(100_000)  # At the usual 700, collecting takes a tenth of the time spent importing.
        return super().main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        if os.name != "posix":
            raise click.ClickException("streamdet needs Linux. On Windows, run it in WSL 2 or a container.")
        name = cmd_name.replace("-", "_")
        module = import_module(f"streamdet.cli.commands.{_MODULES.get(name, name)}")
        return cast(click.Command, getattr(module, name))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except BrokenPipeError:  # The reader, such as `head`, has seen enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (StreamdetError, OSError) as error:
            say(f"Error: {error}", err=True)
            ctx.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="streamdet")
def main() -> None:
    """Detect events in sensor feeds, at the false-alarm rate that you ask for."""
