"""The speed and the memory of training and decoding."""
