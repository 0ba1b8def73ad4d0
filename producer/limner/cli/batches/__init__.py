"""What `limner batch` does: reads rows, remembers what became of each, and runs the rest."""
