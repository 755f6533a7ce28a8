"""The networks as the papers state them, with nothing done for speed. Read these first.

The classes one folder up have the same arguments, tensors and attributes, and are tested against these. Snapshots carry
this text (see `sources`), and other projects run it. So it keeps to Python 3.7 and PyTorch 1.7, and to what every copy
of the reference's `torch_utils` has. The files are joined into one text: each imports from its neighbours by name,
and no two of a family define the same name.
"""
