"""Nearest-neighbor search over row vectors: metrics, indexes, k-means and streaming scans."""
