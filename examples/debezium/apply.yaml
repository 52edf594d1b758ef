# Needs Postgres 15 and the table of schema.sql. Give the database with --sink.
sql-statement: |
  MERGE INTO orders
  USING (SELECT @tenant::text AS tenant, @order::text::bigint AS id, @payload::jsonb AS change) AS c
  ON orders.tenant = c.tenant AND orders.id = c.id
  WHEN MATCHED AND change ->> 'op' = 'd' THEN DELETE
  WHEN MATCHED THEN UPDATE SET status = change #>> '{after,status}'
  WHEN NOT MATCHED AND change ->> 'op' <> 'd' THEN INSERT VALUES (c.tenant, c.id, change #>> '{after,status}')
