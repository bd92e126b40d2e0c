"""From launches to PTX."""
