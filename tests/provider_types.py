"""Checks of a payload against a provider's SDK, where that takes more than one call."""

import functools


@functools.cache
def _bedrock():
    import botocore.session

    return botocore.session.get_session().get_service_model("bedrock-runtime")


def bedrock_accepts(shape, payload):
    from botocore.validate import validate_parameters

    validate_parameters(payload, _bedrock().shape_for(shape))


def survives(model, payload):
    """Gemini's newer types take anything, so check that each part was known and is kept."""
    parsed = model.model_validate(payload)
    assert "Unknown" not in repr(parsed)
    assert not parsed.model_extra
    assert parsed.model_dump(mode="json", by_alias=True, exclude_none=True) == payload
