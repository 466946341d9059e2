"""The flags that choose the method. A command is handed only those given, so settings can fill the rest."""

import os
from collections.abc import Callable
from decimal import Decimal
from functools import wraps
from pathlib import Path
from typing import Any

import click

from streamdet.errors import StreamdetError

Command = Callable[..., Any]


def parse_rate(text: str) -> float:
    """A probability strictly between 0 and 1, written as 0.01 or 1%."""
    number = text.strip()
    try:
        # In decimal, so that 0.7% is the very float that 0.007 is.
        rate = float(Decimal(number.removesuffix("%")) / (100 if number.endswith("%") else 1))
    except ArithmeticError:
        rate = float("nan")
    if not 0 < rate < 1:
        raise StreamdetError(f'"{text}" is not a rate between 0 and 1. Write it as 0.01 or 1%.')
    return rate


def _pairs(texts: tuple[str, ...]) -> dict[str, str] | None:
    for text in texts:
        if "=" not in text:
            raise StreamdetError(f'"{text}" is not NAME=VALUE. `streamdet plugins` lists the options.')
    return {name.strip(): value for name, _, value in (text.partition("=") for text in texts)} or None


def parsed_by(parse: Callable[[Any], object]) -> Callable[[click.Context, click.Parameter, Any], object]:
    def callback(context: click.Context, parameter: click.Parameter, value: Any) -> object:
        try:
            return None if value is None else parse(value)
        except StreamdetError as error:
            raise click.BadParameter(str(error)) from None

    return callback


_FLAGS = {
    "pfa": click.option(
        "--pfa",
        metavar="RATES",
        callback=parsed_by(lambda text: tuple(map(parse_rate, text.split(",")))),
        help="False-alarm rates, such as 0.05,1%.  [default: 10%,5%,1%,0.1%, as the data supports]",
    ),
    "k": click.option(
        "--k",
        type=click.IntRange(min=1),
        metavar="N",
        help="Rows in a fold.  [default: a tenth of the class]",
    ),
    "confidence": click.option(
        "--confidence",
        metavar="C",
        callback=parsed_by(parse_rate),
        help="Hold each rate with this confidence, such as 0.95, rather than on average.",
    ),
    "density": click.option(
        "--density", metavar="NAME", help="One of those that `streamdet plugins` lists.  [default: lda]"
    ),
    "options": click.option(
        "--option",
        "options",
        metavar="NAME=VALUE",
        multiple=True,
        callback=parsed_by(_pairs),
        help="An option of the density. Repeatable.",
    ),
    "per_source": click.option(
        "--per-source", is_flag=True, default=None, help="Give each source its own calibration."
    ),
    "scheduler": click.option("--scheduler", metavar="ADDRESS", help="Fit on this Dask scheduler's cluster."),
}


def method_flags(*names: str) -> Callable[[Command], Command]:
    """Like `method_options`, for a command that takes only some of the flags."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathered(*args: Any, **kwargs: Any) -> Any:
            method = {name: value for name in names if (value := kwargs.pop(name)) is not None}
            return command(*args, method=method, **kwargs)

        result: Command = gathered
        for name in reversed(names):
            result = _FLAGS[name](result)
        return result

    return decorate


def method_options(command: Command) -> Command:
    """Add the METHOD flags, and pass those given as `method: dict`."""
    return method_flags(*_FLAGS)(command)


def _add_plugins(context: click.Context, parameter: click.Parameter, files: tuple[Path, ...]) -> None:
    if not files:
        return
    from streamdet.densities.registry import FILES_VARIABLE

    for file in files:
        if not file.is_file():
            raise StreamdetError(f"There is no plugin file at {file}. Give the path of a Python file.")
        if os.pathsep in str(file.resolve()):
            raise StreamdetError(
                f'A plugin\'s path cannot hold "{os.pathsep}", and {file.resolve()} does. Move it.'
            )
    paths = [os.environ.get(FILES_VARIABLE, ""), *(str(file.resolve()) for file in files)]
    os.environ[FILES_VARIABLE] = os.pathsep.join(filter(None, paths))


def plugin_option(command: Command) -> Command:
    """Add `--plugin FILE`. It works through the environment, which worker processes inherit."""
    return click.option(
        "--plugin",
        metavar="FILE",
        type=click.Path(path_type=Path),
        multiple=True,
        expose_value=False,
        callback=_add_plugins,
        help="Load densities from this Python file. Repeatable.",
    )(command)
