"""Shows that a bundle can stand where the old model stood: its answers, and its speed.

`answers.py` runs bundles over a file of rows, `report.py` writes the result as a page, and
`speed.py` times a bundle beside MXNet.
"""
