"""`streamdet test-alarm`."""

import time
from contextlib import closing
from pathlib import Path

import click

from streamdet.bridges.plan import Plan
from streamdet.bridges.relay import Relay
from streamdet.calibration.classes import TARGET
from streamdet.cli.flags import detector_argument
from streamdet.cli.output import say
from streamdet.errors import StreamdetError
from streamdet.folder.layout import Folder
from streamdet.folder.store import open_store
from streamdet.model.connectors import named_outputs
from streamdet.model.events import Alarm
from streamdet.text import quoted


@click.command("test-alarm")
@detector_argument
@click.option("--output", metavar="NAME", help="Test only this output.")
def test_alarm(detector: Path, output: str | None) -> None:
    """Send a test alarm to each output in the settings, and say which accepted it. Nothing is recorded."""
    with open_store(Folder(detector), write=False) as store:
        plan, version = Plan.of(store), store.version.number
    if not (outputs := named_outputs(plan.settings.outputs)):
        raise StreamdetError("There are no outputs. Add an [[outputs]] table to the settings.")
    if output is not None and output not in outputs:
        raise StreamdetError(f'There is no output "{output}". The outputs are {quoted(outputs)}.')
    raised = Alarm(
        id=0, state="raised", source="streamdet test", t=time.time(), score=0.0, version=version,
        cursor=0, previous=0, stored=False, kind=TARGET, features=[], test=True,
    )  # fmt: skip
    failures = 0
    for name in outputs if output is None else [output]:
        try:
            with closing(Relay(name, outputs[name], plan).sink) as sink:
                sink.test(raised, {**raised, "state": "cleared"})
            say(f"{name}: sent.")
        except StreamdetError as error:
            failures += 1
            say(f"{name}: not sent. {error}", err=True)
    if failures:
        raise SystemExit(1)
