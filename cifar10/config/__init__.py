"""Typed, frozen settings from YAML files and overrides. Nothing here imports TensorFlow."""

from cifar10.config.loading import list_recipes, load_config, parse_override
from cifar10.config.schema import Config

__all__ = ["Config", "load_config", "parse_override", "list_recipes"]
