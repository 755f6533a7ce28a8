"""The generators and the discriminator.

Tensor names, plain attributes and call signatures are those of the reference, because snapshots and users' scripts
depend on them. Everything is read at call time, so edits to a loaded network take effect at once.
"""
