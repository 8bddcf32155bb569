"""`eal compare`: named arms, trained over several seeds, in one table."""
