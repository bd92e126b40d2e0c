"""The systolic core as the compiler sees it: parameters, kernels, instructions and timing."""
