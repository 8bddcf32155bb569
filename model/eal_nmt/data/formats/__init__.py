"""From files to pairs of sentences."""
