"""The routes."""

from __future__ import annotations

import os
import time
from dataclasses import asdict

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from vlmcli.models.catalogue import DEFAULT_MODEL
from vlmcli.server.chat import ChatReply
from vlmcli.server.documents import encode
from vlmcli.server.endpoint import Endpoint
from vlmcli.server.failures import ApiError
from vlmcli.server.guard import Access, Guard, error_response
from vlmcli.server.intake import Intake
from vlmcli.server.limits import Limits, Room
from vlmcli.server.remote import ImageHosts
from vlmcli.server.responses import ResponsesReply
from vlmcli.session.runner import Runner

_ROUTES = "POST /v1/chat/completions, POST /v1/responses, GET /v1/models and GET /health"


def model_id(runner: Runner) -> str:
    """The name that the operator gave, but never a path on this machine."""
    name = runner.settings.model or DEFAULT_MODEL
    return runner.pair.name.removesuffix(".gguf") if os.path.exists(os.path.expanduser(name)) else name


def build_app(runner: Runner, limits: Limits, access: Access, image_hosts: ImageHosts) -> ASGIApp:
    room, name = Room(limits), model_id(runner)
    model = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "vlmcli"}

    async def health(_: Request) -> Response:
        # The cause is left out: it can hold a path, and this route needs no key.
        status, code = ("unavailable", 503) if runner.health() else ("ok", 200)
        return _json({"status": status, "requests": room.requests, "limits": asdict(limits)}, code)

    async def models(_: Request) -> Response:
        return _json({"object": "list", "data": [model]})

    async def one_model(request: Request) -> Response:
        if request.path_params["name"] == name:
            return _json(model)
        return error_response(ApiError(404, "model_not_found", f"This server has one model, {name}.", "model"))

    intake = Intake(runner, limits, room, image_hosts)
    routes = [
        Route("/v1/chat/completions", Endpoint(ChatReply, runner, name, room, intake), methods=["POST"]),
        Route("/v1/responses", Endpoint(ResponsesReply, runner, name, room, intake), methods=["POST"]),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", one_model),
        Route("/health", health),
    ]
    app: ASGIApp = Guard(Starlette(routes=routes, exception_handlers={HTTPException: _no_such_route}), access)
    if access.origins:
        app = CORSMiddleware(app, access.origins, allow_methods=["GET", "POST"], allow_headers=["*"])
    return app


def _json(document: object, status: int = 200) -> Response:
    return Response(encode(document), status, media_type="application/json")


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"There is no {request.method} {request.url.path}. This server has {_ROUTES}."
    response = error_response(ApiError(error.status_code, "unknown_route", message))
    response.headers.update(error.headers or {})
    return response
