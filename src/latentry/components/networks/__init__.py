"""Encoders and decoders: tensors in, tensors out, and no probability."""
