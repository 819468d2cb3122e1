"""The one reader of CSV, Parquet and workbooks, with its timestamp and number parsers."""
