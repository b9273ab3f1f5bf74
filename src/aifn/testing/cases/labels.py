"""Naming the rows of `each` by their values, without the secret ones."""

import contextlib
from collections.abc import Iterator, Mapping

from aifn.functions.base import AIFunction
from aifn.functions.declaration import shape_of
from aifn.functions.secret_names import SHORTEST, SecretNames
from aifn.functions.secrets import Secrets
from aifn.host.settings import secret_names_in
from aifn.testing.cases.model import Case
from aifn.testing.cases.tags import variables_of
from aifn.testing.cases.values import Values
from aifn.testing.cases.yaml.parse import MistakeError, Node

_LONGEST_LABEL = 40


class Labeller:
    """Labels the rows of one case, as far as that can be done before its tools are imported."""

    def __init__(self, case: Case) -> None:
        self._secrets = Secrets(secret_names_in(case.file.parent))
        self._secrets.catch_up()
        self._uses = {*_uses(case.node, "", self._secrets.names)}

    def label(self, row: dict[str, Node]) -> str:
        """Join a row's values. The label is empty if it would be of no use."""
        texts = ((name, node.text) for name, node in row.items() if node.text and not node.marker)
        label = "-".join(text for name, text in texts if not self._is_secret(name, text))
        return label if len(label) <= _LONGEST_LABEL and label.isprintable() else ""

    def _is_secret(self, variable: str, text: str) -> bool:
        if self._secrets.is_secret(text, variable):
            return True
        places = (place for used, place in self._uses if used == variable)
        return any(self._secrets.names.is_secret(text, place) for place in places)


def _uses(node: Node, name: str, names: SecretNames) -> Iterator[tuple[str, str]]:
    """Yield each variable with the name of a parameter or field that it is given to."""
    if node.marker:
        yield from ((variable, name) for variable in variables_of(node))
    for key, member in (node.members or {}).items():
        yield from _uses(member, names.inner_name(name, key), names)
    for item in node.items or ():
        yield from _uses(item, name, names)


def learn_row(
    case: Case, functions: Mapping[str, AIFunction], values: Values, secrets: Secrets
) -> str:
    """Learn the secrets of a case's row from its tools, and give the name to report it under."""
    typed = Secrets()
    for step in case.all_steps:
        if step.variables <= values.variables.keys():
            with contextlib.suppress(MistakeError):  # The step will report it.
                shape = shape_of(functions[step.tool])
                arguments = values.arguments(step.args, shape)
                secrets.note(arguments)
                secrets.learn_typed(arguments, shape)
                typed.learn_typed(arguments, shape)
    texts = (node.text for node in case.variables.values() if node.text and node.text in case.name)
    texts = (text for text in texts if len(text) >= SHORTEST)
    is_telling = any(text in secret for text in texts for secret in typed.origins)
    return case.numbered_name if is_telling else case.name
