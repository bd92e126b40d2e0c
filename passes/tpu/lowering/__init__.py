"""What `lower-to-tpu` builds kernels with: each kind of `tiny` operation as array and lane operations."""
