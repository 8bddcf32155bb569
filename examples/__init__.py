"""EAL in trainers other than ours."""
