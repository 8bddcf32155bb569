"""The HMM, IBM's models, and the file that a trained one is saved in."""
