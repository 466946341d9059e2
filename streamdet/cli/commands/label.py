"""`streamdet label` and `export`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import numpy as np

from streamdet.cli.connection import choices_of, control
from streamdet.cli.flags import Given, Sectioned, data_flags, detector_argument, json_flag
from streamdet.cli.output import say, say_json, say_table
from streamdet.client.control import Control
from streamdet.errors import StreamdetError
from streamdet.model.overrides import with_data
from streamdet.model.replies import ListedLabel, Receipt
from streamdet.model.settings import DataChoices
from streamdet.text import canonical, when

_CLASSES = {"target": True, "non-target": False, "1": True, "0": False}
_LISTED = 100


@click.command(cls=Sectioned)
@detector_argument
@click.argument("file", required=False, type=click.Path(allow_dash=True))
@click.option("--from", "start", metavar="TIME", help="The start of an interval of the history to label.")
@click.option("--to", "end", metavar="TIME", help="The end of that interval. A date includes that whole day.")
@click.option("--log", metavar="FILE", help="Label each interval in a maintenance log.")
@click.option("--alarm", metavar="ID", type=click.IntRange(0), help="Give a verdict on this alarm.")
@click.option("--as", "word", metavar="CLASS", help="The label: target, non-target, or a kind's name.")
@click.option("--source", metavar="NAME", help="The source of the samples.")
@click.option("--id", "label_id", metavar="ID", help="Name the label. It replaces any label with that id.")
@click.option("--selected", is_flag=True, help="The rows of FILE were picked because they alarmed.")
@click.option("--withdraw", metavar="ID", help="Withdraw the label with this id.")
@click.option("--restore", metavar="ID", help="Use a label again that was set aside.")
@click.option("--list", "listing", is_flag=True, help="List the newest labels.")
@click.option("--set-aside", is_flag=True, help="With --list: list only labels that are set aside.")
@data_flags
@json_flag
def label(detector: Path, word: str | None, as_json: bool, **given: Any) -> None:
    """Label samples: the rows of FILE, an interval, a log of intervals, or an alarm.

    Sending the same label again changes nothing. To correct a label, send it again with the right class.

    \b
    Examples:
      streamdet label pump checked.csv
      streamdet label pump --alarm 5210 --as non-target
    """
    action = _action(given, word)
    with control(detector, write=action != "listing") as client:
        timezone, source = client.timezone, given["source"] or ""
        unmatched: list[str] = []
        target = None if word is None else _meaning(word, choices_of(client).normal)
        match action:
            case "listing":
                _say_labels(client.labels(given["set_aside"], _LISTED), timezone, as_json)
                return
            case "file":
                receipts = [_label_file(client, given, target)]
            case "log":
                receipts, unmatched = _label_log(client, given, target)
            case "start":
                from streamdet.tables.times import parse_time

                start, end = (
                    parse_time(given[name], timezone, end=name == "end") for name in ("start", "end")
                )
                receipts = [client.label_interval(start, end, target, source, given["label_id"])]
            case "alarm":
                receipts = [client.verdict(given["alarm"], target)]
            case "withdraw":
                receipts = [client.withdraw(given["withdraw"])]
            case _:
                receipts = [client.restore(given["restore"])]
    if as_json:
        matched, labels = sum(receipt.matched for receipt in receipts), list(map(asdict, receipts))
        say_json({"matched": matched, "timezone": timezone, "labels": labels, "unmatched": unmatched})
    else:
        for receipt in receipts:
            say(f"Label {receipt.id}. {receipt.message}")
        if action == "file":
            say(f"Times that name no zone were read as {timezone}.")
    if unmatched:
        raise StreamdetError(
            f"{len(unmatched)} of the intervals were not labelled. The first: {unmatched[0]}"
        )


def _meaning(word: str, normal: str | None) -> bool | str:
    if normal is not None:
        return canonical(word) not in (canonical(normal), "non-target") and word
    if word.lower() not in _CLASSES:
        raise click.BadParameter(
            f'"{word}" is neither target nor non-target. For kinds, set data.normal to the label that means normal.',
            param_hint="--as",
        )
    return _CLASSES[word.lower()]


def _action(given: Given, word: str | None) -> str:
    names = "file", "start", "log", "alarm", "withdraw", "restore", "listing"
    actions = [name for name in names if given[name] is not None and given[name] is not False]
    if len(actions) != 1 or (given["start"] is None) != (given["end"] is None):
        raise click.UsageError(
            "Give exactly one of FILE, --from with --to, --log, --alarm, --withdraw, --restore or --list."
        )
    if actions[0] in ("start", "alarm") and word is None:
        raise click.UsageError("The label is missing. Add --as target, or --as non-target.")
    if given["selected"] and actions[0] not in ("file", "alarm"):
        raise click.UsageError("--selected applies only to the rows of a FILE.")
    if given["label_id"] and actions[0] not in ("file", "start"):
        raise click.UsageError("--id applies only to a FILE, or to --from with --to.")
    return actions[0]


def _label_file(client: Control, given: Given, target: bool | str | None) -> Receipt:
    from streamdet.tables.read import read_labelled

    no_label = target is not None or given["data"].get("no_label", False)
    choices = choices_of(client, given["data"] | {"no_label": no_label})
    table = read_labelled(
        [given["file"]], choices, client.timezone, client.features, spare=client.greeting["spare"]
    )
    for note in table.notes:
        say(note, err=True)
    source = table.source if given["source"] is None and table.source is not None else given["source"] or ""
    y = (target or False) if table.y is None else table.y if table.kind is None else table.kind
    return client.label(table.X, y, source, table.t, given["label_id"] or "", given["selected"])


def _label_log(client: Control, given: Given, target: bool | str | None) -> tuple[list[Receipt], list[str]]:
    from streamdet.tables.intervals import label_each, read_intervals, standing_parts

    notes: list[str] = []
    normal = None if given["data"].keys() & {"target", "no_label"} else choices_of(client).normal
    choices = with_data(DataChoices(normal=normal), given["data"])
    intervals = read_intervals(given["log"], client.timezone, choices, notes, target, given["source"])
    standing = standing_parts(intervals, notes)
    for note in notes:
        say(note, err=True)
    return label_each(client, standing)


def _say_labels(labels: list[ListedLabel], timezone: str, as_json: bool) -> None:
    if as_json:
        say_json({"labels": labels})
        return
    rows = []
    for entry in labels:
        source = entry["source"] if entry["sources"] == 1 else f"{entry['sources']} sources"
        received, counts = when(entry["received"], timezone), (entry["nontargets"], entry["targets"])
        rows.append([entry["id"], received, entry["kind"], source, *counts, entry["standing"]])
    say_table(["id", f"received ({timezone})", "kind", "source", "non-targets", "targets", "standing"], rows)


@click.command()
@detector_argument
@click.argument("file", default="-", type=click.Path(allow_dash=True))
@click.option("--source", metavar="NAME", help="Write only this source's rows.")
@click.option("--set-aside", is_flag=True, help="Add the rows that are set aside, and a column `fair`.")
@click.option("--overwrite", is_flag=True, help="Replace FILE even if it is not an earlier export.")
def export(detector: Path, file: str, source: str | None, set_aside: bool, overwrite: bool) -> None:
    """Write the buffer of labelled samples as CSV, in time order. `calibrate` can read it back.

    If FILE ends in .parquet, write Parquet. Without FILE, write to standard output.
    """
    from streamdet.folder.outputs import check_export, mark_export
    from streamdet.tables.labels import as_read
    from streamdet.tables.write import write_table

    if file != "-":
        check_export(Path(file), overwrite)
    with control(detector) as client:
        rows, choices = client.buffer(source, set_aside), choices_of(client)
    ours: dict[str, Any] = {}
    if not np.isnan(rows.t).all():
        ours["time"] = (1e6 * rows.t).round().astype("datetime64[us]")
    if any(rows.source):
        ours["source"] = rows.source
    if set_aside:
        ours["fair"] = rows.fair
    ours["label"] = as_read(rows.y, choices) if choices.normal is None else rows.kind.tolist()
    taken = {name.lower() for name in rows.features}
    *first, last = ((f"streamdet {name}" if name in taken else name, column) for name, column in ours.items())
    write_table(file, dict([*first, *zip(rows.features, rows.X.T, strict=True), last]))
    if file != "-":
        mark_export(Path(file))
    say(f"Wrote {(~rows.y).sum():,} non-targets and {rows.y.sum():,} targets.", err=True)
