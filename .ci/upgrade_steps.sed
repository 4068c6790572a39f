# The upgrade steps in CHANGELOG.md that a sample or an example of the last release needs, as sed commands.
