"""What is done with links: gold, AER, symmetrising, lexicon, phrases and projection."""
