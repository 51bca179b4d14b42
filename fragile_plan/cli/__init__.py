"""The ``fragile-plan`` command. Results go to standard output, and progress to standard error."""

import importlib
from typing import Any

import click

from fragile_plan.errors import FragilePlanError
from fragile_plan.version import __version__

# Each command's module is imported only when it is used.
_MODULES = {
    "play": "planning",
    "search": "planning",
    "minimize": "minimize",
    "replay": "planning",
    "check": "planning",
    "collect": "collect",
    "train": "train",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[cmd_name]}"), cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (FragilePlanError, OSError) as error:
            # These say what is wrong and how to fix it. Any other error keeps its traceback.
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Fractal Monte Carlo: plan in a simulator, minimise a function, or teach a network."""
