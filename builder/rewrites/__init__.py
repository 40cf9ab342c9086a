"""Rewrites for speed. Each gives what the original gives, within rounding."""
