"""What a run measures and shows. The console, TensorBoard, the curves and the trackers are callbacks."""
