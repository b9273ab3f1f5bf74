"""Running cases as pytest's tests. `pytest_plugin` imports these modules when it needs them."""
