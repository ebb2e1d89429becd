"""The `cictm` command: the one place where the library's commands and the training's meet."""

import atexit
import gc
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

import cictm
from cictm.cli import change, register, studies, transforms
from cictm.cli.command import add_command
from cictm_training import cli as training

app = typer.Typer(
    help="Line up one brain MRI scan with another. For research use, not for diagnosis.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"cictm {cictm.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    # Searching torch's modules for garbage, while they load and again at the end, only costs time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


_COMMANDS: dict[str | None, Sequence[Callable[..., None]]] = {
    None: (register.register, register.demo, transforms.apply, transforms.inspect, register.doctor),
    "For studies": (studies.cohort, studies.template, studies.morphometry, change.change),
    "For training your own network": training.COMMANDS,
}
for heading, commands in _COMMANDS.items():
    for command in commands:
        add_command(app, command, heading)

if __name__ == "__main__":
    app(prog_name="cictm")
