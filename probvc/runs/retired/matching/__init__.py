"""The matching guide of formats 1 and 2. It proposes nodes from the top down, and fits templates to the leaves."""
