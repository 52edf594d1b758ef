# Debezium's JSON for a Postgres table, with value.converter.schemas.enable=false.
# The table needs REPLICA IDENTITY FULL, or a delete has only the primary key and no tenant.
source: shop.public.orders
start: oldest
# A delete has "after": null.
tenant-field: after.tenant,before.tenant
order-field: after.id,before.id
version-field: source.lsn
versions: increasing
# The null value that follows a delete is only for compaction.
tombstones: skip
