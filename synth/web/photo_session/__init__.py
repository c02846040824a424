"""The session of the Remove tab: the edit history of a photo, its inpainting jobs and its serialization."""
