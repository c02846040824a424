"""The stages of `clear`: frame alignment, change detection and moving object segmentation."""
