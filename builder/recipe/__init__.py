"""Recipes: their schema, discovery, composition and validation."""
