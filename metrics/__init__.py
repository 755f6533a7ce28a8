"""Quality metrics.

`catalogue` says what each name means and `metric_main` computes one. Most compare the `features` that `detectors` find
in real and generated pictures, by one of the `distances`.
"""
