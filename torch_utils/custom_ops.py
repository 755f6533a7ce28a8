"""A setting that the reference's launch scripts assign."""

verbosity = "brief"
"""What building the kernels prints: nothing (`none`), one line (`brief`), or the compiler's commands too (`full`)."""
