"""Users' own files in: CSV, TSV and XLSX to a series and its index.

A file goes one way: bytes → rows (`text`, `workbook`) → header and column kinds (`layout`) → the
rows of one series (`several`) → the wanted columns (`choice`, `time_columns`) → their cells (`body`)
→ values (`numbers`, `dates`) → order (`index`, `skipped_steps`) → returns (`transforms`). `reader`
joins the stages and `route` serves them.
"""

from service.series.reader import read_series
from service.series.schema import SeriesQuery, SeriesResponse

__all__ = ["SeriesQuery", "SeriesResponse", "read_series"]
