from typing import Annotated

import typer


def serve(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8700,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
) -> None:
    """Run the HTTP gateway, with MCP, metrics and the console."""
    import uvicorn

    from limner.gateway.app import create_app
    from limner_shared.config import load_config
    from limner_shared.logs import configure_logs
    from limner_shared.open_files import allow_many_connections

    configure_logs()
    allow_many_connections()
    uvicorn.run(create_app(load_config()), host=host, port=port, log_config=None, access_log=False)
