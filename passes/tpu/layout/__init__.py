"""The layouts of tensors in the TPU's memories, and the analyses that choose them so as to avoid copies."""
