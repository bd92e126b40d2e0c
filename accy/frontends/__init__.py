"""Front ends: each turns a user's program into `tiny` IR."""
