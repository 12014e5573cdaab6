"""What a form is fitted to, and putting its factors into the graph."""
