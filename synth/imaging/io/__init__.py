"""Image file decoders, encoders and metadata."""
