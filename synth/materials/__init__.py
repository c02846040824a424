"""Map sets of a material: loading, file naming and normal maps."""
