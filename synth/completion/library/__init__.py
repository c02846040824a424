"""The index of a photo directory: storage, incremental updates and search."""
