"""Parameters get their descriptions, and no other prose is lost."""

import inspect
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import aifn
from aifn.functions.signature.docstring import parse_docstring

STYLES = {
    "google": """Water.

        Args:
            bed (str): Which bed,
                by label.
            litres (dict(str, int), optional): How much.

        Note: mind the frost.
        """,
    "google with no blank lines": """Water.
        Args:
            bed: Which bed,
            by label.
            litres: How much.
        Note: mind the frost.
        """,
    "flush entries": """Water.

        Parameters:
        bed: Which bed, by label.
        litres - How much.

        Note: mind the frost.
        """,
    "two sections": """Water.

        Args: bed: Which bed, by label.

        Keyword Args:
            litres:
                How much.

        Note: mind the frost.
        """,
    "bullets": """Water.

        ## Arguments
        - `bed`: Which bed, by label.
        - **litres** (int): How much.

        Note: mind the frost.
        """,
    "numpy": """Water.

        Parameters
        ----------
        bed : {'a', 'b'}, optional
            Which bed,
            by label.
        litres
            How much.

        Note: mind the frost.
        """,
    "sphinx": """Water.

        :param str bed: Which bed,
            by label.
        :param litres: How much.
        :type litres: int

        Note: mind the frost.
        """,
}


def described(doc):
    def tool(bed: str, litres: int, user: str = aifn.FromContext()): ...

    tool.__doc__ = doc
    function = aifn.create(tool)
    properties = function.json_schema["properties"]
    return function.description, {name: p.get("description") for name, p in properties.items()}


@pytest.mark.parametrize("doc", STYLES.values(), ids=STYLES)
def test_each_style_gives_the_same_descriptions(doc):
    assert described(doc) == (
        "Water.\n\nNote: mind the frost.",
        {"bed": "Which bed, by label.", "litres": "How much."},
    )


def test_other_sections_roles_and_unreadable_entries_stay_in_the_description():
    description, parameters = described(
        """Water.

        :class:`Can` is used.

        Args:
            bed: Which bed.
            user: Trusted, and none of the model's business.
            ???: an entry gone wrong
            litres: How much.

        Attributes:
            bed: Not the parameter.

        Returns:
            litres: What was poured.
        """
    )
    assert parameters == {"bed": "Which bed.", "litres": "How much."}
    for kept in (":class:`Can` is used.", "gone wrong", "bed: Not the", "litres: What was poured."):
        assert kept in description
    assert "Trusted" not in description


def test_a_numpy_type_is_not_a_description():
    doc = (
        "Water.\n\nParameters\n----------\nbed, litres : int\n\nReturns\n-------\nbed : str\n  It."
    )
    assert described(doc) == (
        "Water.\n\nReturns\n-------\nbed : str\n  It.",
        {"bed": None, "litres": None},
    )


def test_a_heading_may_open_the_docstring():
    doc = "Args:\n        bed: Which bed.\n\n    Returns:\n        litres: Poured."
    assert described(doc) == (
        "Returns:\n    litres: Poured.",
        {"bed": "Which bed.", "litres": None},
    )


LINES = ["", "Args:", "Parameters", "---", "Returns:", "a: {}", "b (int): {}", ":param a: {}"]
LINES += ["c: {}", "{}", "{} {}", ":param c: {}", "- a - {}", "Args: a: {}"]


@given(st.lists(st.tuples(st.sampled_from([0, 4, 8]), st.sampled_from(LINES)), max_size=12))
def test_no_prose_is_ever_lost(lines):
    template = "Summary.\n" + "\n".join(" " * indent + line for indent, line in lines)
    doc = template.format(*(f"Word{n} here." for n in range(template.count("{}"))))
    parsed = parse_docstring(inspect.cleandoc(doc), frozenset("ab"))
    kept = " ".join([parsed.description, *parsed.parameters.values()])
    assert sorted(re.findall(r"Word\d+", kept)) == sorted(re.findall(r"Word\d+", doc))
