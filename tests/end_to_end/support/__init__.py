"""Helpers that the end-to-end tests and the programs in tests/faults share."""
