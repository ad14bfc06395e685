"""The one error that is a message for a person."""


class SmidError(Exception):
    """Bad usage, settings or input, or a refusal. Shown as one line, never as a traceback."""
