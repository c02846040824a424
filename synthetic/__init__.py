"""Synthetic inputs that the tests and the benchmarks share: images with ground truth, and browser events."""
