"""Run problems that come from a verbose log or from benchdnn. Nothing here is public."""
