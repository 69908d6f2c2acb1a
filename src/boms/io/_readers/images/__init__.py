"""Stains and masks."""
