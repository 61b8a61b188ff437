"""Packing: laying tensors out in the slots of ciphertexts. See docs/packing.md."""
