"""Shared infrastructure: JIT compilation, threading, random numbers, errors, size limits and atomic writes."""
