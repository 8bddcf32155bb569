"""All that is stored: runs, comparisons, and the migrations of their formats."""
