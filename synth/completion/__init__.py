"""Image completion from other photos: retrieval, registration, ranking and compositing."""
