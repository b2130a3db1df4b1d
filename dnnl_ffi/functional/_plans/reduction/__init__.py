"""Plans for `reduce`. `reducer.py` is the way in."""
