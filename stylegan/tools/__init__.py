"""What can be done with a trained generator: sampling, videos, style mixing, directions, projection and spectra."""
