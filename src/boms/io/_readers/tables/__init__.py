"""Transcript tables, as text or parquet."""
