"""Element types, diagnostics, limits and file writing: what every other layer may import."""
