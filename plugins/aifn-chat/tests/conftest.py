from providers import server  # noqa: F401 - It is a fixture.
