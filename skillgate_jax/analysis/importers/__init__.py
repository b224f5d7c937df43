"""Readers of other tools' logs. Each turns a format into a `Log`."""
