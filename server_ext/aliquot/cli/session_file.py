"""`--file session.yaml`."""

from pathlib import Path
from typing import Any

import yaml

from aliquot.model.errors import InvalidInput, quoted
from aliquot.model.text import hidden_character_hint, read_text
from aliquot.model.validation import check_shape, too_deep


class _AsWritten(yaml.BaseLoader):
    """Every value is the text that was typed. YAML's guesses would turn `1.10` into 1.1, `no`
    into false, and `time_limit: 1:30` into 90."""

    def construct_scalar(self, node: Any) -> Any:
        is_left_empty = node.style is None and node.value == ""
        return None if is_left_empty else super().construct_scalar(node)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"{quoted(key.value)} is given twice", key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_session_file(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        documents = [each for each in yaml.load_all(text, _AsWritten) if each is not None]
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." * ("\\t" in str(error.problem))
        hint += hidden_character_hint(text)
        raise InvalidInput(f"{path}{line}: {error.problem}.{hint}") from None
    except RecursionError:
        raise too_deep(path) from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise InvalidInput(f"{path} is not YAML text.") from None
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise InvalidInput(f"{path} must hold one set of options, such as `gpu: 0.25`.")
    check_shape(documents[0], path)

    # `gpu-memory`, as on the command line, is the same as `gpu_memory`.
    options = {str(key).replace("-", "_"): value for key, value in documents[0].items()}
    if len(options) < len(documents[0]):
        raise InvalidInput(f"{path} gives an option twice, with `-` and with `_`. Keep one.")
    return {key: value for key, value in options.items() if value not in (None, "null")}
