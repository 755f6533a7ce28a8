"""Quality metrics.

`catalogue` defines each metric, and `metric_main` computes one by name. Most metrics extract `features` from real and
generated images with a pretrained detector, and compare them with one of the `distances`.
"""
