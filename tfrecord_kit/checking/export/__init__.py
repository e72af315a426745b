"""`tfrk export`: a dataset as files again."""
