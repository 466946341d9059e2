"""`streamdet plugins`: what is installed, what failed to load, and whether a density keeps the contract."""

import click

from streamdet.cli.flags import Given, json_flag, method_flags, plugin_flag
from streamdet.cli.output import say, say_json, say_table
from streamdet.densities import options, registry
from streamdet.errors import PluginError


@click.group(invoke_without_command=True)
@plugin_flag
@json_flag
@click.pass_context
def plugins(context: click.Context, as_json: bool) -> None:
    """List the installed densities with their options, and any plugin that failed to load."""
    if context.invoked_subcommand:
        return
    entries, failures = registry.installed()
    densities = [
        {"name": entry.name, "package": entry.package, "version": entry.version, "options": _options(entry)}
        for entry in entries
    ]
    if as_json:
        say_json({"densities": densities, "failures": [failure._asdict() for failure in failures]})
        return
    rows = [(d["name"], d["package"], d["version"] or "-", ", ".join(d["options"]) or "-") for d in densities]
    say_table(("density", "package", "version", "options"), rows)
    if failures:
        say()
        say("Failed to load:")
    for failure in failures:
        say(f"  {failure.plugin} ({failure.package}): {failure.reason}")


def _options(entry: registry.Entry) -> list[str]:
    return [
        name if parameter.default is parameter.empty else f"{name}={parameter.default}"
        for name, parameter in options.declared(entry).items()
    ]


@plugins.command()
@click.argument("name")
@method_flags("--option")
@plugin_flag
@json_flag
@click.pass_context
def check(context: click.Context, name: str, method: Given, as_json: bool) -> None:
    """Run the plugin contract's checks on the density NAME."""
    from streamdet.testing import CHECKS, run_check

    as_json = as_json or (context.parent is not None and context.parent.params["as_json"])
    outcomes = []
    for each in CHECKS:
        outcomes.append(outcome := run_check(name, each, method.get("options")))
        if not as_json:
            say(f"  {outcome.result:<7}   {each}{outcome.reason and ': '}{outcome.reason}")
    if as_json:
        say_json({"density": name, "checks": [outcome._asdict() for outcome in outcomes]})
    if failed := [outcome.check for outcome in outcomes if outcome.result == "failed"]:
        raise PluginError(
            f'The density "{name}" fails {len(failed)} of {len(CHECKS)} checks: {", ".join(failed)}.'
        )
    if not as_json:
        say(f'The density "{name}" keeps the contract.')
