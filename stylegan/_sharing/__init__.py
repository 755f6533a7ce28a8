"""Sharing a model: exports without local paths, the Hugging Face Hub, the sample grid and the web page."""
