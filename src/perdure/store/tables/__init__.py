"""One module for each table of records: its row, and the queries that both databases share."""
