"""`schema`: print the JSON Schema of recipes."""

import argparse

from builder.recipe.json_schema import recipe_schema


def run(arguments: argparse.Namespace) -> int:
    print(recipe_schema(), end="")
    return 0
