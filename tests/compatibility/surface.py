"""The public surface, a fact to a line. `python -m tests.compatibility.surface` adds new ones."""

import inspect
import re
import typing
from contextlib import redirect_stdout, suppress
from dataclasses import fields, is_dataclass
from importlib import import_module
from importlib.metadata import distribution
from io import StringIO
from pathlib import Path

from typer.main import get_command

import aliquot
from aliquot import scheduling
from aliquot.cli.files.commands import COMMANDS as FILE_TOOLS
from aliquot.cli.main import application
from aliquot.model.config import Config
from aliquot.model.states import Kind, Phase, Reason
from aliquot.server.api import openapi

SNAPSHOT = Path(__file__).with_name("surface.txt")

_MANUAL = "".join(page.read_text() for page in (Path(__file__).parents[2] / "docs").rglob("*.md"))
_NAMED = set(re.findall(r"\w+", " ".join(re.findall(r"(?s)```.*?```|`[^`]+`", _MANUAL))))
"""Only what the manual names is public."""
_AIRFLOW = "operators", "sensors", "hooks", "triggers"


def _callable(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    required = [p.name for p in parameters if p.default is p.empty and "VAR" not in p.kind.name]
    yield f"{name}({', '.join(required)})"
    for place, each in enumerate(parameters):
        if typing.get_origin(each.annotation) is typing.Unpack:
            (options,) = typing.get_args(each.annotation)
            yield from (f"{name} takes {option}" for option in options.__annotations__)
        elif "VAR" not in each.kind.name:
            yield f"{name} takes {each.name}" + f" at {place}" * (
                each.kind is not each.KEYWORD_ONLY
            )


def _object(name, value):
    if not inspect.isclass(value) or issubclass(value, Exception):
        yield name
        return
    yield from (
        (f"{name}.{f.name}" for f in fields(value) if f.name in _NAMED)
        if is_dataclass(value)
        else ()
    )
    for base in (each for each in value.__mro__ if each.__module__.startswith("aliquot")):
        for member in vars(base).keys() & _NAMED:
            if inspect.isfunction(found := getattr(value, member)):
                yield from _callable(f"{name}.{member}", found)
            elif not member.startswith("_"):
                yield f"{name}.{member}"


def _python():
    for module in (aliquot, scheduling):
        for name in module.__all__:
            yield from _object(f"{module.__name__}.{name}", getattr(module, name))
    for kind in (aliquot.Client, aliquot.AsyncClient):
        yield from _callable(f"aliquot.{kind.__name__}", kind)
        client = kind("http://127.0.0.1:1")
        for part in ("vfolders", "cache", "mlflow", "apps", "services"):
            yield from _object(f"aliquot.{kind.__name__}.{part}", type(getattr(client, part)))
    for module in (import_module(f"aliquot_airflow.{name}") for name in _AIRFLOW):
        for name in vars(module).keys() & _NAMED:
            if getattr(value := getattr(module, name), "__module__", "") == module.__name__:
                for base in (b for b in value.__mro__ if b.__module__.startswith("aliquot")):
                    if "__init__" in vars(base):
                        yield from _callable(f"{module.__name__}.{name}", base.__init__)
                yield f"{module.__name__}.{name}"


def _commands(name, command):
    required = [each.name for each in command.params if each.required]
    yield " ".join([name, *map(str.upper, required)])
    for each in command.params:
        if each.param_type_name == "option":
            value = " VALUE" * (not each.is_flag)
            yield from (f"{name} {flag}{value}" for flag in (*each.opts, *each.secondary_opts))
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", inner)


def _file_tools():
    for name, tool in FILE_TOOLS.items():
        with redirect_stdout(StringIO()) as text, suppress(SystemExit):
            tool(["--help"])
        flags = re.findall(r"(?<![\w-])--?\w[\w-]*", text.getvalue())
        yield from (f"aliquot fs {name} {flag}" for flag in flags)


def _type(schema):
    """A closed set is spelt out, since an older client could not read a further value."""
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if alternatives := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(map(_type, alternatives))
    if "items" in schema:
        return f"list of {_type(schema['items'])}"
    return "/".join(map(str, schema.get("enum", ()))) or str(schema.get("type", "anything"))


def _schemas(schemas):
    for name, schema in schemas.items():
        if "enum" in schema:
            yield f"{name}: {_type(schema)}"
        yield from (f"{name}.{key}: {_type(v)}" for key, v in schema.get("properties", {}).items())
        if schema.get("additionalProperties") is False:  # What people send.
            yield f"{name} needs {', '.join(schema.get('required', ['nothing']))}"


def _routes():
    document = openapi.document()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            yield from (
                f"{route}?{p['name']}" for p in operation["parameters"] if p["in"] == "query"
            )
            parts = {"takes": operation.get("requestBody"), **operation["responses"]}
            for what, part in parts.items():
                if part and what != "default":
                    json = part.get("content", {}).get("application/json")
                    yield f"{route} {what} {_type(json['schema']) if json else 'no JSON'}"
    yield from _schemas(document["components"]["schemas"])


def current():
    settings = Config.model_json_schema()
    parts = {
        "python": _python(),
        "command": [*_commands("aliquot", get_command(application())), *_file_tools()],
        "http": _routes(),
        "setting": _schemas(settings["$defs"] | {"Config": settings}),
        "word": (f"{kind.__name__} {each}" for kind in (Kind, Phase, Reason) for each in kind),
        "plugin": (f"{each.group} {each.name}" for each in distribution("aliquot").entry_points),
    }
    return {f"{part} {line}" for part, lines in parts.items() for line in lines}


def promised():
    return set(SNAPSHOT.read_text().splitlines())


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(promised() | current())))
