"""Boxes and masks, from the form in which a source gives them to that of a record."""
