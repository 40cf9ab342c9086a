"""Metrics and the accuracy check."""
