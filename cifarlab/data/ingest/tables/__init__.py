"""Tables of any form: text, JSON lines, parquet and DataFrames."""
