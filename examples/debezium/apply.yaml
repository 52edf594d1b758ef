# Keeps a copy in the table of schema.sql, column by column. Give the database with --sink.
sql-table: orders
sql-mode: columns
