"""Recipes as YAML that reads back to the same values, and is safe to publish."""

import re
from typing import Any

import yaml

from builder.locations import without_credentials
from builder.records import to_plain


def to_yaml(keys: Any) -> str:
    return yaml.dump(
        _as_text(to_plain(keys)), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100
    )


def as_literal(text: str) -> str:
    """Escaped, so that Hydra does not take part of it for a reference."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    if isinstance(value, str):
        return as_literal(without_credentials(value))
    return value


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: Any) -> yaml.SequenceNode:
        inline = not any(isinstance(item, dict) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=inline)

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # OmegaConf reads more as a number than PyYAML knows to quote, such as 1e3.
        return self.represent_scalar(
            "tag:yaml.org,2002:str", data, "'" if data[:1].isdigit() else None
        )


_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_representer(str, _Dumper.represent_str)
