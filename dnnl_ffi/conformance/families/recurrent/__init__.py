"""The six recurrent cells."""
