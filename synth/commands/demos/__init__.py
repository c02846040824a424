"""The lessons of `synth demo`, one per module."""
