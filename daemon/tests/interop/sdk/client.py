"""The official Python client, driven by clients.js: an order per line of stdin, its outcome on stdout."""

import asyncio
import json
import sys
import tempfile
import traceback

from mcp import Client, MCPError, StdioServerParameters, stdio_client, types

sessions = {}


def plain(model):
    return model and model.model_dump(mode="json", by_alias=True, exclude_none=True)


def tell(order, **outcome):
    print(json.dumps({"id": order["id"], **outcome}), flush=True)


def make_client(launch, stderr):
    def answer(method, kind):
        async def callback(*_):
            return kind.model_validate(launch["answers"][method])

        return callback

    server = StdioServerParameters(**{key: launch[key] for key in ("command", "args", "env", "cwd")})
    return Client(
        stdio_client(server, errlog=stderr),
        mode=launch["mode"],
        read_timeout_seconds=launch["timeout"],
        list_roots_callback=answer("roots/list", types.ListRootsResult),
        sampling_callback=answer("sampling/createMessage", types.CreateMessageResult),
        elicitation_callback=answer("elicitation/create", types.ElicitResult),
    )


async def open_session(order):
    """A client must be closed by the task that opened it."""
    closing = asyncio.Event()
    with tempfile.TemporaryFile("w+") as stderr:
        async with make_client(order["params"], stderr) as client:
            sessions[order["session"]] = client, closing, asyncio.current_task()
            opening = {
                "version": client.protocol_version,
                "server": plain(client.server_info),
                "capabilities": plain(client.server_capabilities),
                "instructions": client.instructions,
            }
            tell(order, result=opening)
            await closing.wait()


async def send(client, order):
    async def on_progress(progress, total, _message):
        tell(order, progress={"progress": progress, "total": total})

    params = order["params"]
    methods = {
        "tools/call": lambda: client.call_tool(**params, progress_callback=on_progress if order["wantsProgress"] else None),
        "tools/list": client.list_tools,
        "prompts/list": client.list_prompts,
        "prompts/get": lambda: client.get_prompt(**params),
        "resources/list": client.list_resources,
        "resources/templates/list": client.list_resource_templates,
        "resources/read": lambda: client.read_resource(**params),
        "completion/complete": lambda: client.complete(types.PromptReference(**params["ref"]), params["argument"]),
    }
    try:
        return plain(await methods[order["method"]]())
    except MCPError as refusal:
        return {"error": {"code": refusal.error.code, "message": refusal.error.message}}


async def obey(order):
    try:
        if order["method"] == "open":
            return await open_session(order)
        client, closing, holder = sessions[order["session"]]
        if order["method"] == "close":
            closing.set()
            tell(order, result=await holder)
        else:
            tell(order, result=await send(client, order))
    except Exception:
        tell(order, failure=traceback.format_exc())


async def main():
    tasks = []
    while line := await asyncio.to_thread(sys.stdin.readline):
        tasks.append(asyncio.create_task(obey(json.loads(line))))


asyncio.run(main())
