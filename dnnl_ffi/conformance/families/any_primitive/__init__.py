"""Defects that several families have. They need no cases or references of their own."""
