"""Labeled datasets from tables, IDX files and directories of images."""
