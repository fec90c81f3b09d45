"""A server on the official Python SDK, which speaks both eras. It prints its port."""

import socket
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field

server = MCPServer("python-remote")


@server.tool()
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


@server.tool()
def locate(
    region: Annotated[
        str,
        Field(
            description="The region to look in. The SDK refuses a call whose header does not repeat it. " * 4,
            json_schema_extra={"x-mcp-header": "Region"},
        ),
    ],
) -> str:
    """Names a region."""
    return f"in {region}"


@server.tool()
async def count(context: Context) -> str:
    """Reports progress, then a change of the tool list."""
    for step in (1, 2, 3):
        await context.report_progress(step, 3)
    await context.notify_tools_changed()
    return "counted"


with socket.create_server(("127.0.0.1", 0)) as listener:
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="warning")).run([listener])
