"""Assertions on answers, for CI."""
