package work

const (
	HeaderDeliveries    = headerDeliveries
	HeaderSchemaVersion = headerSchemaVersion
)
