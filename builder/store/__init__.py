"""Keys, locks and atomic publishing."""
