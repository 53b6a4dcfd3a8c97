"""From the labels and kernels of a trace to each step's exchanges."""
