"""Servers, client programs and helpers that the tests share."""
