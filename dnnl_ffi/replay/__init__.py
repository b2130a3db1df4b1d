"""Run other people's problems: those in a verbose log, and those in benchdnn's syntax. Nothing here is public."""
