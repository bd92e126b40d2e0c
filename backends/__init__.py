"""The backends, one for each target: each gives a pipeline of passes, and turns the result into something that runs."""
