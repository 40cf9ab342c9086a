"""Statistics, ranges, layer choice, casts and Q/DQ."""
