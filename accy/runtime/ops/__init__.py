"""The implementation of `accy.ops`."""
