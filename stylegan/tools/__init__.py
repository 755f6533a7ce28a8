"""Tools for trained generators: sampling, videos, style mixing, editing, blending, projection and spectra."""
