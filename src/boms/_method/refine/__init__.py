"""From mean shift's groups to cells."""
