"""Image registration: feature matching, Lucas-Kanade refinement and spline flow."""
