"""Points elements."""
