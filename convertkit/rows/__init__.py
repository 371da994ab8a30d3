"""Files of rows, as `predict`, `compare` and `--samples` read them, and what their answers mean.

`reading.py` opens a file, with `lines.py`, `json_records.py` and `tables.py` for its form and
`columns.py` for the meaning of its columns. `agreement.py` compares two answers to one row.
"""
