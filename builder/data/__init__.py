"""Samples, their pre-processing and their labels."""
