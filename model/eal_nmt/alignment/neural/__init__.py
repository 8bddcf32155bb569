"""Links from a run, a Hugging Face translation model or a pretrained encoder."""
