"""`streamdet demo`: a simulated sensor, the real server, and one drift from start to finish."""

import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

from streamdet.calibration import Rate, calibrate
from streamdet.cli.commands.sign_in import new_link
from streamdet.cli.output import say
from streamdet.cli.simulated_fleet import SimulatedFleet
from streamdet.client.client import Client, connect
from streamdet.densities.contract import Floats, Mask
from streamdet.errors import StreamdetError
from streamdet.service.creating import save
from streamdet.text import percent, percent_range

_PFA = 0.01
_FEATURES = "vibration", "current", "pressure", "temperature"
_NORMAL, _NOISE = np.array([0.2, 2.4, 1.1, 70.0]), np.array([0.02, 0.1, 0.05, 0.8])
_FAULT, _DRIFT = np.array([2.6, 1.8, -1.4, 0.0]), np.array([0.9, 0.6, 0.0, 1.5])  # In standard deviations.
_STRETCH, _FLOOD, _STEPS = 20_000, 5000, 20
_ROW = "  {:<26}{:<9}{:<7}{:<9}{:<18}{}"


@click.command()
@click.option(
    "--seconds",
    metavar="S",
    default=6.0,
    type=click.FloatRange(0, 3600),
    show_default=True,
    help="How long the feed lasts.",
)
@click.option(
    "--http", metavar="HOST:PORT", help="Instead, serve a simulated fleet with its console, until Ctrl-C."
)
def demo(seconds: float, http: str | None) -> None:
    """Run the real server on a simulated pump that drifts, and watch the false-alarm rate recover."""
    if http is not None:
        return _show_console(http)
    rng = np.random.default_rng(1)
    say("This pump is simulated. The server, its sockets and the recalibration are real.")
    X, y = _simulate(rng, 5000, drifted=False)
    say(f"Calibrating on {len(X):,} labelled samples, for a P_FA of {percent(_PFA)}.")
    with TemporaryDirectory() as directory:
        path = Path(directory) / "pump"
        save(calibrate(X, y, _PFA, features=_FEATURES), path, X)
        with _server(path) as client:
            say()
            say(_ROW.format("", "version", "asked", "achieved", "95% interval", "P_D"))
            _feed(client, "as calibrated", *_simulate(rng, _STRETCH, drifted=False), seconds / 4)
            X, y = _simulate(rng, _FLOOD, drifted=True)
            judged = _judge(client, y, _feed(client, "the sensors drift", X, y, seconds / 4))
            say(f"  ... An operator judges {judged} alarms, and the verdicts lift the threshold.")
            X, y = _simulate(rng, _STRETCH, drifted=True)
            _feed(client, "with verdicts alone", X, y, seconds / 4)
            receipt = client.label(X, y, "pump")
            outcome = client.recalibrate()
            say(f"  ... {receipt.matched:,} labels arrive, and it recalibrates. {outcome['reason']}")
            _feed(client, "with labels", *_simulate(rng, _STRETCH, drifted=True), seconds / 4)
    say()
    say("To see the console on a simulated fleet: streamdet demo --http 8080")
    say("For your own data: streamdet calibrate FILE --out DIR --pfa 1% --auto, then streamdet serve DIR")


def _show_console(http: str) -> None:
    say("These pumps are simulated. The server and its console are real.")
    fleet = SimulatedFleet()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), TemporaryDirectory() as directory:
        fleet.calibrate(path := Path(directory) / "simulated pumps")
        with _server(path, "--http", http) as client:
            fleet.catch_up(client)
            fleet.label_a_shift(client)
            say(
                f"Open this link, which signs you in: {new_link(client, client.by, {'label', 'admin'}, 86_400)}"
            )
            say(f"The detector is in {shlex.quote(str(path))} until you stop it with Ctrl-C.")
            while True:
                time.sleep(1)
                fleet.catch_up(client)


def _simulate(rng: np.random.Generator, n: int, drifted: bool) -> tuple[Floats, Mask]:
    y = (rng.random(n // 20) < 0.1).repeat(20)  # Faults last 20 samples.
    deviations = rng.normal(size=(n, len(_FEATURES))) + y[:, None] * _FAULT + drifted * _DRIFT
    return _NORMAL + _NOISE * deviations, y


def _feed(client: Client, title: str, X: Floats, y: Mask, seconds: float) -> Mask:
    decisions = []
    for piece in np.array_split(X, _STEPS):
        decisions.append(client.score(piece, "pump"))
        time.sleep(seconds / _STEPS)
    detected = np.concatenate([d.level for d in decisions]) > 0
    pfa, pd = Rate.of(detected[~y]), Rate.of(detected[y])
    figures = percent(_PFA), percent(pfa.value), percent_range(pfa.interval), percent(pd.value)
    say(_ROW.format(title, decisions[-1].version, *figures))
    return detected


def _judge(client: Client, y: Mask, detected: Mask) -> int:
    """Each alarm of the flood that has ended, by what most of its detections were."""
    clears = [
        alarm for alarm in client.alarms(_STRETCH) if alarm["state"] == "cleared" and alarm["id"] > _STRETCH
    ]
    for alarm in clears:
        rows = slice(alarm["id"] - 1 - _STRETCH, alarm["cursor"] - _STRETCH)
        client.verdict(alarm["id"], bool(y[rows][detected[rows]].mean() > 0.5))
    return len(clears)


@contextmanager
def _server(path: Path, *flags: str) -> Iterator[Client]:
    free = [word for name in ("ingest", "request", "publish") for word in (f"--{name}", "tcp://127.0.0.1:*")]
    command = [sys.executable, "-P", "-m", "streamdet", "serve", str(path), *free, *flags]
    log = path.parent / "log"
    with log.open("w+") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            while "Serving version" not in log.read_text():
                if process.poll() is not None:
                    raise StreamdetError(f"The server did not start. {log.read_text()}")
                time.sleep(0.02)
            with connect(path) as client:
                yield client
        finally:
            process.terminate()
