package servers

// The environment variables that lead tests to running servers.
const (
	// KafkaVariable holds broker addresses, separated by commas.
	KafkaVariable = "ORDERLY_TEST_KAFKA"
	// PostgresVariable holds the URL of a user who may create databases.
	PostgresVariable = "ORDERLY_TEST_POSTGRES"
	// MySQLVariable holds the same for MySQL or MariaDB.
	MySQLVariable = "ORDERLY_TEST_MYSQL"
)
