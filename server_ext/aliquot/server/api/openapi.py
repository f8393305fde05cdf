"""The OpenAPI document, made from the route table."""

import inspect
import re
from collections.abc import Callable
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import JsonSchemaMode

from aliquot.control.access import Access
from aliquot.model.requests import ExecRequest
from aliquot.model.views import API_PATH, API_VERSION, ErrorReply, Event
from aliquot.server.api.descriptions import WithDocstrings
from aliquot.server.api.routing import ROUTES, Download, PlainText, Route

Json = dict[str, Any]
Schema = Callable[[Any], Json]

_BINARY: Json = {"application/octet-stream": {}}


@cache
def document() -> Json:
    types: list[Any] = [ErrorReply, Event, ExecRequest]
    for route in ROUTES:
        types += [route.takes("body"), route.returns if _answers_json(route) else None]
    mode: JsonSchemaMode = "validation"
    schemas, definitions = TypeAdapter.json_schemas(
        [(index, mode, TypeAdapter(each)) for index, each in enumerate(types)],
        ref_template="#/components/schemas/{model}",
        schema_generator=WithDocstrings,
    )

    def schema(of: Any) -> Json:
        return schemas[types.index(of), mode]

    paths: dict[str, Json] = {}
    for route in ROUTES:
        method = "post" if route.method == "POST" else "get"
        paths.setdefault(f"/{route.path}", {})[method] = _operation(route, schema)
    key = {"type": "apiKey", "in": "header", "name": "Authorization", "description": "token KEY"}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Aliquot", "version": str(API_VERSION)},
        "servers": [
            {"url": "{base_url}" + API_PATH[:-1], "variables": {"base_url": {"default": "/"}}}
        ],
        "security": [{"key": []}],
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"] | {"Event": schema(Event)},
            "securitySchemes": {"key": key},
        },
    }


def _operation(route: Route, schema: Schema) -> Json:
    summary, _, description = (inspect.getdoc(route.function) or "").partition("\n\n")
    success: Json = {"description": "A WebSocket." if route.method == "WEBSOCKET" else "Done."}
    if route.returns is PlainText:
        success["content"] = {"text/plain": {"schema": {"type": "string"}}}
    elif route.returns is Download:
        success["content"] = _BINARY
    elif _answers_json(route):
        success["content"] = _json(schema(route.returns))

    operation = {
        "operationId": route.function.__name__,
        "summary": summary,
        "description": description,
        "x-access": route.access,
        "parameters": _parameters(route),
        "responses": {
            str(route.status): success,
            "default": {"description": "An error.", "content": _json(schema(ErrorReply))},
        },
    }
    if route.access is Access.PUBLIC:
        operation["security"] = []
    if body := route.takes("body"):
        operation["requestBody"] = {"required": True, "content": _json(schema(body))}
    elif route.takes_content:
        operation["requestBody"] = {"required": True, "content": _BINARY}
    return operation


def _answers_json(route: Route) -> bool:
    return route.method != "WEBSOCKET" and route.returns not in (None, PlainText, Download)


def _parameters(route: Route) -> list[Json]:
    query = route.takes("query")
    fields = query.model_json_schema(schema_generator=WithDocstrings)["properties"] if query else {}
    return [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"\{(\w+)\}", route.path)
    ] + [
        {"name": name, "in": "query", "description": field.pop("description"), "schema": field}
        for name, field in fields.items()
    ]


def _json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}
