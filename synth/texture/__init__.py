"""Texture synthesis by patch quilting and by Efros-Leung non-parametric sampling."""
