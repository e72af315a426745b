"""Each module has `seeds()`, `WORDS` for the mutator, and `check(data, folder)`.

`check` may use the folder for files. Any exception that it lets out is a finding.
"""

NAMES = ("records", "manifest", "inputs")
