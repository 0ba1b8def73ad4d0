"""The `limner` command."""

import sys
from importlib import import_module

import typer

from limner_shared.errors import LimnerError

# Each is a module here that has a Typer named `app`, or a function of its own name.
COMMANDS = (
    "dev",
    "worker",
    "serve",
    "mcp",
    "search",
    "call",
    "batch",
    "library",
    "jobs",
    "spend",
    "pools",
    "keys",
    "webhooks",
    "health",
    "restore",
)


def build() -> typer.Typer:
    app = typer.Typer(
        help="Limner draws and reads images for agents. Start with `limner dev --simulate`.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback()(lambda: None)
    for name in COMMANDS:
        module = import_module(f"{__name__}.{name}")
        if group := getattr(module, "app", None):
            app.add_typer(group, name=name)
        else:
            app.command(name)(getattr(module, name))
    return app


def main() -> None:
    try:
        build()(prog_name="limner")
    except LimnerError as error:
        sys.exit(f"limner: {error}")
