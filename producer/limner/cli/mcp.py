from pathlib import Path
from typing import Annotated

import typer

from limner.cli.connecting import run_with_producer
from limner.cli.options import Owner, Tenant


def mcp(
    tenant: Tenant = "default",
    owner: Owner = None,
    allow_folder: Annotated[
        Path | None, typer.Option(help="Let the model name image files in this folder. Otherwise no file is read.")
    ] = None,
) -> None:
    """Serve the tools over MCP on stdin and stdout."""
    from limner.mcp.stdio import serve_stdio
    from limner_shared.logs import configure_logs

    configure_logs()
    run_with_producer(lambda producer: serve_stdio(producer, tenant, owner, allow_folder))
