"""`aifn chat`, and chat clients on the OpenAI and Anthropic SDKs."""
