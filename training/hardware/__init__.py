"""Getting the most from one device: precision, CUDA graphs, and how many images fit in its memory."""
