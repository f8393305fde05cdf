"""Fields' docstrings, as their descriptions in JSON Schema.

pydantic could read them as each model is defined, but every command would then wait for that.
"""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema


class WithDocstrings(GenerateJsonSchema):
    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        made = super().model_schema(schema)
        docstrings: dict[str, str | None] = {}
        for each in reversed(schema["cls"].__mro__):
            if each.__module__.startswith("aliquot."):
                docstrings |= _docstrings_in(each.__module__)[each.__name__]
        for name, field in made["properties"].items():
            if docstrings.get(name):
                field["description"] = docstrings[name]
        return made


@cache
def _docstrings_in(module: str) -> dict[str, dict[str, str | None]]:
    """By class and field."""
    statements = ast.parse(inspect.getsource(sys.modules[module])).body
    return {each.name: _of_class(each) for each in statements if isinstance(each, ast.ClassDef)}


def _of_class(definition: ast.ClassDef) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for pair in pairwise([*definition.body, None]):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = inspect.cleandoc(text)
            case ast.AnnAssign(ast.Name(name)), _:
                found[name] = None
    return found
