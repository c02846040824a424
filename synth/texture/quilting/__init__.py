"""Image quilting (Efros and Freeman 2001): overlapping patches, joined along minimum cuts."""
