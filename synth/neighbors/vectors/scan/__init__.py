"""Blocked linear scan that filters rows by distance bounds computed from quantized codes."""
