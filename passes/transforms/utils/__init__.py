"""Code that the transforms share. No module here defines a pass."""
