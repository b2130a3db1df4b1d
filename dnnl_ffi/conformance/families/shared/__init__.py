"""What several families use to draw cases, to compute references, and to describe known defects."""
