"""What shows the nuclei: a module per kind, and the choice among them."""
