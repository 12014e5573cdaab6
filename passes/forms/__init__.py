"""What the techniques that replace one layer with a cheaper form have in common."""
