"""`eal report`: one page about a run or a comparison."""
