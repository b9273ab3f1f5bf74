"""The `yaml` result marshaller."""

import functools
from typing import Any

# PyYAML quotes the strings that YAML 1.1 would misread. These are the ones that only 1.2, or a
# stricter reader of 1.1, takes for a number or a boolean.
_ALSO_QUOTED = r"[-+]?(?:\.?[0-9][0-9_.]*(?:[eE][-+]?[0-9]+)?|0o[0-7]+)|[yYnN]"


def to_yaml(value: Any) -> str:
    """Write the result as YAML."""
    import yaml  # Listing the marshallers should not cost this import.

    text: str = yaml.dump(value, Dumper=_dumper(), sort_keys=False, allow_unicode=True, width=100)
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text


@functools.cache
def _dumper() -> Any:
    import re

    import yaml

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    def represent(dumper: Dumper, text: str) -> yaml.Node:
        style = None
        if not text.replace("\n", "").isprintable():
            style = '"'
        elif "\n" in text.strip():
            style = "|"
        elif re.fullmatch(_ALSO_QUOTED, text):
            style = "'"
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)

    Dumper.add_representer(str, represent)
    return Dumper
