"""Run this in place of `aliquot` or `jupyter lab`, and the server writes down its routes.

route_table.py FILE serve|lab ARGUMENTS...
"""

import json
import sys
from pathlib import Path
from re import _parser as parser

from jupyter_server.serverapp import ServerApp
from tornado import routing, web, websocket


def _example(parsed):
    """Some text that a regular expression matches."""
    text = ""
    for kind, value in parsed:
        match str(kind):
            case "LITERAL":
                text += chr(value)
            case "ANY" | "NOT_LITERAL":
                text += "a"
            case "IN":
                is_word = str(value[0][0]) in ("NEGATE", "CATEGORY")
                first = value[0][1]
                text += "0" if is_word else chr(first if isinstance(first, int) else first[0])
            case "MAX_REPEAT" | "MIN_REPEAT":
                text += _example(value[2]) * value[0]
            case "SUBPATTERN":
                text += _example(value[3])
            case "BRANCH":
                text += _example(value[1][0])
    return text


def _routes(router):
    for rule in router.rules:
        handler = rule.target
        if isinstance(handler, routing.RuleRouter):
            yield from _routes(handler)
            continue
        pattern = getattr(rule.matcher, "regex", None)
        path = _example(parser.parse(pattern.pattern)) if pattern else "/anything"
        assert pattern is None or pattern.match(path), pattern
        methods = [
            method
            for method in ("GET", "POST", "PUT", "PATCH", "DELETE")
            if getattr(handler, method.lower()) is not getattr(web.RequestHandler, method.lower())
        ]
        yield {
            "handler": f"{handler.__module__}.{handler.__name__}",
            "path": path,
            "methods": ["WEBSOCKET"]
            if issubclass(handler, websocket.WebSocketHandler)
            else methods or ["GET"],
        }


def main():
    file, command, start = Path(sys.argv.pop(1)), sys.argv[1], ServerApp.start_app

    def start_app(server):
        file.write_text(json.dumps(list(_routes(server.web_app.default_router))))
        start(server)

    ServerApp.start_app = start_app
    if command == "lab":
        from jupyterlab.labapp import main as run

        del sys.argv[1]
    else:
        from aliquot.cli.main import main as run
    run()


if __name__ == "__main__":
    main()
