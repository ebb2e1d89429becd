"""What makes a function one of the commands: `--verbose`, errors in one line, and no option given twice."""

import inspect
from collections import Counter
from collections.abc import Callable
from functools import wraps
from typing import Any

import typer
from typer.core import TyperCommand

from cictm.cli.options import Verbose
from cictm.cli.terminal import errors_in_one_line, showing_log
from cictm.errors import InputError


class _EachOptionOnce(TyperCommand):
    """A command that refuses an option given twice, of which the parser would silently keep the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _values, _rest, given = self.make_parser(ctx).parse_args(list(args))
        rest = super().parse_args(ctx, args)
        with errors_in_one_line():
            for option, count in Counter(given).items():
                if count > 1 and not option.multiple:
                    spellings = " or ".join([*option.opts, *option.secondary_opts])
                    raise InputError(f"The option {spellings} was given {count} times; give it once.")
        return rest


def add_command(app: typer.Typer, function: Callable[..., None], heading: str | None) -> None:
    """Offer `function` as a command, under a `heading` of the help. Only its options that are lists may repeat."""

    @wraps(function)
    def command(*, verbose: bool, **options: Any) -> None:
        with showing_log(verbose=verbose), errors_in_one_line():
            function(**options)

    signature = inspect.signature(function)
    verbose = inspect.Parameter("verbose", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Verbose)
    vars(command)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), verbose])
    app.command(cls=_EachOptionOnce, rich_help_panel=heading)(command)
