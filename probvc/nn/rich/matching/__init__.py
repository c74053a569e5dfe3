"""What only the `matching` guide and its model need: templates, their renderer, and the search for parts."""
