"""Prints the OpenAPI document, from which the front end's types are generated."""

import json

from aliquot.server.api.openapi import document

print(json.dumps(document(), indent=2))
