"""Writing arguments in a dialect's form, as a model would."""

import json

import jsonschema

from aifn.dialects.transforms import each_node


def plain_json_schema(schema):
    def change(node, _):
        return {"anyOf": [node, {"type": "null"}]} if node.get("nullable") else node

    return each_node(schema, change)


def spellings(value, node, root):
    """Yield the ways to write a value that the dialect's schema suggests, as a model must."""
    if "$ref" in node:
        node = root["$defs"][node["$ref"].rpartition("/")[2]]
    for member in node.get("anyOf", node.get("oneOf", ())):
        yield from spellings(value, member, root)
    keys = node.get("properties", {})
    if "as JSON text" in node.get("description", ""):
        yield json.dumps(value)
    elif isinstance(value, dict) and "key" in node.get("items", {}).get("properties", {}):
        yield [written({"key": k, "value": v}, node["items"], root) for k, v in value.items()]
    elif isinstance(value, dict) and "entries" in keys:
        yield {"entries": written(value, keys["entries"], root)}
    elif isinstance(value, list) and "item_1" in keys:
        yield from spellings(dict(zip(keys, value, strict=False)), node, root)
    elif isinstance(value, dict) and keys and "item_1" not in value.keys() - keys.keys():
        if "other_entries" in keys:
            others = {k: v for k, v in value.items() if k not in keys}
            value = {k: v for k, v in value.items() if k in keys} | {"other_entries": others}
        members = {k: written(v, keys.get(k, {}), root) for k, v in value.items()}
        left_out = {k: keys[k].get("const") for k in node.get("required", ())}  # Null, or a tag.
        yield left_out | members
    elif isinstance(value, list) and node.get("items"):
        yield [written(item, node["items"], root) for item in value]
    else:
        yield value


def written(value, node, root):
    validator = jsonschema.Draft202012Validator(root).evolve(schema=node)
    return next(filter(validator.is_valid, spellings(value, node, root)), NotImplemented)
