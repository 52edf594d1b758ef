# Debezium's changes of a table. An order is a row, and the tenant is its database.
source: shop.public.orders
start: oldest
format: debezium
