"""Shared implementation of `synth grow` and `synth tile`."""
