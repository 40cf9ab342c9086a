"""The verbs: the only code that prints."""
