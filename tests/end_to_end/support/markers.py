"""Puts the markers of pyproject.toml on some of a test's cases."""

import pytest


def numerical(*values):
    """Values for `parametrize` that reach no code beyond what the sanitizers see in other cases."""
    return [pytest.param(value, marks=pytest.mark.numerical) for value in values]
