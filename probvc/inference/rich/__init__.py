"""What to do with a trained RICH: parse, edit, refine, and draw single objects."""
