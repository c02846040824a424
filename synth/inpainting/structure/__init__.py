"""Structure that translated patches cannot reproduce: repetition in perspective, edges across the hole, and strokes."""
