"""What operations mean: types, verifiers, evaluation, instruction sets and timing."""
