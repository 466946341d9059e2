"""Long service on simulated sensors, whose true rates are known, with every sort of mishap at random.

After each shift, the true P_FA and P_D of every source must be close to what `status` claims, or else `status`
must name a trouble that bears on the one that is not. No acknowledged label may be lost, and however wrong the
labels are, they must not spoil a sound detector that has no memory. At the end the mishaps stop, an
operator does as `status` says, and the claims must come true with no such trouble left.
"""

import sqlite3
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field

import numpy as np

from streamdet import StreamdetError
from streamdet.client.local import DirectControl
from streamdet.folder.layout import Folder
from streamdet.folder.store import open_store
from streamdet.service.detector import Detector
from streamdet.service.host import SimulatedClock
from tests.support import edit_settings, run, write_csv

SHIFT, SHIFTS, CALM_SHIFTS, BUFFER = 2000, 14, 5, 6000
# The most P_FA over that claimed, and the most P_D lost: on the feed alone, and once it has been fairly labelled.
UNLABELLED, LABELLED = (8.0, 0.45), (3.0, 0.3)
PLAIN_SEEDS = 300  # Later ones take turns with these methods.
METHODS = ("--memory=6",), ("--memory=6", "--unfamiliar"), ("--memory=4", "--normal=0")
OF_SENSORS = {"stuck", "missing", "outside", "drift", "stand_in"}
ABOUT_PFA = {"flooding", "false_alarms", *OF_SENSORS}
ABOUT_PD = {"quiet", "misses", "old_targets", "lifted", *OF_SENSORS}


@dataclass
class Machine:
    fault: np.ndarray
    baseline: np.ndarray
    noise: float = 1.0
    broken: dict = field(default_factory=dict)  # A feature, and the one value or NaN that it gives.
    glitches: float = 0.0
    clock: float = 1.7e9

    def read(self, rng, y):
        X = self.baseline + self.noise * rng.normal(size=(len(y), 4)) + y[:, None] * self.fault
        wild = np.flatnonzero(rng.random(len(y)) < self.glitches)
        X[wild, 0] = (
            rng.choice([-9999, 1e6], len(wild)) if self.glitches < 0.003 else rng.normal(0, 1e4, len(wild))
        )
        for feature, value in self.broken.items():
            X[:, feature] = value
        return X

    def shift(self, rng, n=SHIFT):
        y = (rng.random(n // 20) < 0.1).repeat(20)
        self.clock += n
        return self.read(rng, y), y, self.clock - n + np.arange(n)


class Wall(SimulatedClock):
    """Its time of day can be stepped."""

    offset = 0.0

    def time(self):
        return self.now + self.offset


class Service:
    def __init__(self, seed, folder):
        self.rng, self.path, self.clock, self.stack = (
            np.random.default_rng(seed),
            folder / "d",
            Wall(1.7e9),
            ExitStack(),
        )
        rng, self.story, self.tally, self.receipts, self.wrong = self.rng, [], Counter(), [], []
        fleet, fault = seed % 3 == 0, rng.uniform(1.2, 2.2, 4) * rng.choice([-1, 1], 4)
        names = ["pump", "fan"][: 1 + (seed % 3 < 2)]
        self.machines = {name: Machine(fault, fleet * rng.normal(size=4)) for name in names}
        X, y, t = map(np.concatenate, zip(*(m.shift(rng, 3000) for m in self.machines.values()), strict=True))
        file = write_csv(folder / "first.csv", X, y, time=t, source=np.repeat(names, 3000))
        (config := folder / "c.toml").write_text(
            f"[buffer]\nrows = {BUFFER}\n[storage]\nhistory_megabytes = 1\n"
        )
        run(
            "calibrate",
            file,
            "--out",
            self.path,
            "--pfa",
            "5%,1%",
            "--config",
            config,
            *["--per-source"] * fleet,
            *(METHODS[seed // 3 % len(METHODS)] if seed >= PLAIN_SEEDS else ()),
        )
        self.restart()

    def run(self):
        with self.stack:
            for _ in range(SHIFTS):
                for mishap in self.rng.choice(MISHAPS, self.rng.integers(3)):
                    self.story.append(mishap.__name__)
                    mishap(self, self.rng.choice(list(self.machines.values())))
                self.work(self.rng.choice(LABELLING))
            self.recover()
        return self.tally

    def restart(self, machine=None):
        self.stack.close()  # Without closing the detector, as in a kill.
        store = self.stack.enter_context(open_store(Folder(self.path), write=True, anchors=True))
        self.detector = Detector(store, clock=self.clock)
        self.detector.start()
        self.client = DirectControl(self.detector)

    def work(self, labelling):
        """One shift: the samples, the check, and then the labels with any recalibration that they bring."""
        self.story.append(labelling.__name__)
        served = {}
        for name, machine in self.machines.items():
            X, y, t = machine.shift(self.rng)
            codes = np.full(len(X), self.detector.pipeline.code_of(name), np.int16)
            served[name] = (
                X,
                y,
                t,
                np.concatenate([batch.detected for batch in self.detector.score(X, t, codes)]),
            )
        self.clock.now += SHIFT
        self.detector.pipeline.tick(self.clock.monotonic(), self.clock.time())
        for name in self.machines:
            self.check(name, *UNLABELLED)
        for name, (X, y, t, detected) in served.items():
            with suppress(NothingToLabel):
                labelling(self, name, X, y, t, detected)
        limits = LABELLED if labelling in (fairly, by_intervals) else UNLABELLED
        untrue = [name for name in self.machines if not self.check(name, *limits)]
        before = {name: self.truth(name) for name in self.machines}
        stood_in = set(self.detector.version.stand_ins)
        self.detector.keep_time()
        # A source's own calibration has seen nothing of its outage. The next check covers that.
        for name in stood_in - set(self.detector.version.stand_ins):
            del before[name]
        # With memory the gate lets more through, and `check` must show it.
        if not self.detector.version.reach:
            self.check_no_harm(before)
        self.check_labels()
        return untrue

    def truth(self, name):
        """The true P_FA and P_D at the alarm threshold, and what is claimed."""
        claimed, y = self.detector.version.alarms(name), np.arange(24_000) < 4000
        X = self.machines[name].read(np.random.default_rng(0), y)
        detected = self.detector.preview(X, np.zeros(len(y), int), [name])[0] > claimed["threshold"]
        return detected[~y].mean(), detected[y].mean(), claimed

    def check(self, name, most_pfa, most_lost):
        """Whether the claims are true. If they are not, `status` must say so."""
        status, (pfa, pd, _) = self.client.status(name), self.truth(name)
        named, claimed = {trouble["kind"] for trouble in status["troubles"]}, status["alarms"]
        pfa_holds, pd_holds = pfa <= most_pfa * claimed["pfa"], pd >= claimed["pd"] - most_lost
        found = f"{name}: {pfa=:.3f} {pd=:.2f} {claimed} {status['advice']} after {self.story}"
        assert pfa_holds or named & ABOUT_PFA, found
        assert pd_holds or named & ABOUT_PD, found
        true, doubted = pfa_holds and pd_holds, named & (ABOUT_PFA | ABOUT_PD)
        self.tally["true" if true else "untrue", "named" if doubted else "unnamed"] += 1
        return true

    def check_no_harm(self, before):
        """Under one calibration, a source may have to pay for another's drift, so then all must have been sound."""
        sound = {name for name, (pfa, pd, asked) in before.items() if pfa < 2 * asked["pfa"] and pd > 0.6}
        sound -= {name for name, machine in self.machines.items() if machine.broken}
        for name in sound if self.detector.version.per_source or sound == self.machines.keys() else ():
            (pfa, pd, claimed), (_, was, asked) = self.truth(name), before[name]
            if claimed["pfa"] == asked["pfa"]:
                assert pfa < 4 * claimed["pfa"], f"{name}: {pfa=} after {self.story}"
                assert pd > 0.3 * was, f"{name}: {pd=} {was=} after {self.story}"

    def label(self, name, X, y, t):
        if not np.isfinite(X).all(axis=1).any():
            raise NothingToLabel
        receipt = self.client.label(X, y, name, t, f"label {len(self.story)} {name}")
        self.receipts.append((name, X[np.isfinite(X).all(axis=1)], receipt))
        return receipt

    def check_labels(self):
        """Every label of this shift is whole and listed, and the fair ones are in the buffer."""
        listed = self.client.labels(most=1000)
        buffers = {name: np.nansum(self.client.buffer(name).X, axis=1) for name in self.machines}
        for name, X, receipt in self.receipts:
            own = [entry for entry in listed if entry["id"] == receipt.id]
            assert sum(entry["nontargets"] + entry["targets"] for entry in own) == receipt.matched == len(X)
            if {entry["standing"] for entry in own} == {"fair"}:
                assert np.isin(np.nansum(X, axis=1), buffers[name]).all(), self.story
        self.receipts.clear()

    def recover(self):
        for machine in self.machines.values():
            machine.broken, machine.glitches = {}, 0.0
        if not self.detector.version.per_source:
            edit_settings(self.path, calibration={"per_source": len(self.machines) > 1})
        for id in self.wrong:
            with suppress(StreamdetError):  # It may have left the buffer.
                self.client.withdraw(id)
        for _ in range(CALM_SHIFTS):
            self.work(fairly)
            if any(trouble["kind"] == "held_back" for trouble in self.client.status()["troubles"]):
                self.tally["forced"] += 1
                self.client.recalibrate(force=True)
        assert self.work(fairly) == [], self.story

    @contextmanager
    def full_disk(self):
        with closing(sqlite3.connect(self.path / "store.sqlite", isolation_level=None)) as store:
            for table in ("versions", "samples"):
                store.execute(
                    f"CREATE TRIGGER {table} BEFORE INSERT ON {table} BEGIN SELECT zeroblob(2e9) || ''; END"
                )
            yield
            store.executescript("DROP TRIGGER versions; DROP TRIGGER samples")


class NothingToLabel(Exception):
    pass


def fairly(service, name, X, y, t, detected):
    service.label(name, X, y, t)


def by_intervals(service, name, X, y, t, detected):
    if np.isnan(service.detector.preview(X, np.zeros(len(X), int), [name])[0]).any():
        raise NothingToLabel  # An interval would leave out what is unjudged.
    for rows in np.split(np.arange(len(y)), np.flatnonzero(np.diff(y)) + 1):
        id = f"{len(service.story)} {name} {rows[0]}"
        receipt = service.client.label_interval(t[rows[0]], t[rows[-1]], y[rows[0]], name, id)
        service.receipts.append((name, X[rows], receipt))


def not_at_all(service, name, X, y, t, detected):
    pass


def only_what_alarmed(service, name, X, y, t, detected):
    service.label(name, X[detected], y[detected], t[detected])


def only_what_was_quiet(service, name, X, y, t, detected):
    service.label(name, X[~detected], y[~detected], t[~detected])


def only_faults(service, name, X, y, t, detected):
    service.label(name, X[y], y[y], t[y])


def all_as_normal(service, name, X, y, t, detected):
    service.wrong.append(service.label(name, X, 0, t).id)


def as_it_alarmed(service, name, X, y, t, detected):
    service.wrong.append(service.label(name, X, detected, t).id)


def some_wrongly(service, name, X, y, t, detected):
    service.wrong.append(service.label(name, X, y ^ (service.rng.random(len(y)) < 0.05), t).id)


def drift(service, machine):
    machine.baseline = machine.baseline + service.rng.normal(0, 0.25, 4)


def step(service, machine):
    machine.baseline = machine.baseline + service.rng.uniform(-1, 1) * machine.fault


def noise(service, machine):
    machine.noise = service.rng.uniform(0.7, 1.4)


def sensor_freezes(service, machine):
    machine.broken[int(service.rng.integers(4))] = service.rng.normal()


def sensor_dies(service, machine):
    machine.broken[int(service.rng.integers(4))] = np.nan


def sensors_are_repaired(service, machine):
    for each in service.machines.values():
        each.broken, each.glitches = {}, 0.0


def glitches(service, machine):
    machine.glitches = service.rng.choice([0.001, 0.005])


def senders_clock_steps(service, machine):
    machine.clock = service.rng.choice([0.0, max(machine.clock - 3600, 0), machine.clock + 1e8])


def servers_clock_steps(service, machine):
    service.clock.offset = float(service.rng.choice([-1e6, -3600, 3600, 1e6]))


def settings_are_edited(service, machine):
    pfa = [(0.05, 0.01), (0.05, 0.02), (0.01, 0.005)][service.rng.integers(3)]
    density = str(service.rng.choice(["lda", "qda"]))
    edit_settings(service.path, calibration={"density": density, "pfa": pfa}, alarms={"pfa": pfa[1]})


def rollback(service, machine):
    with suppress(StreamdetError):  # There may be nothing to go back to.
        service.client.rollback()


def commits_fail(service, machine):
    with service.full_disk():
        for attempt in (
            service.client.recalibrate,
            lambda: service.client.label(np.ones((1, 4)), 0, id="refused"),
        ):
            with suppress(StreamdetError):
                attempt()
    assert "refused" not in [entry["id"] for entry in service.client.labels(most=1000)]


LABELLING = [*[fairly] * 4, by_intervals, not_at_all, only_what_alarmed, only_what_was_quiet, only_faults]
LABELLING += [all_as_normal, as_it_alarmed, some_wrongly]
MISHAPS = [drift, drift, step, noise, sensor_freezes, sensor_dies, *[sensors_are_repaired] * 3, glitches]
MISHAPS += [
    senders_clock_steps,
    servers_clock_steps,
    settings_are_edited,
    Service.restart,
    rollback,
    commits_fail,
]
