"""Word alignment: statistical aligners, neural ones, and what is done with links."""
