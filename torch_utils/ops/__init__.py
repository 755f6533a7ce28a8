"""Differentiable operators. Import a module and call its function: `upfirdn2d.upsample2d(x, f)`."""
