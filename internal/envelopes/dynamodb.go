package envelopes

import (
	"github.com/orderly/orderly/internal/selectors"
	"github.com/orderly/orderly/state/order"
)

const (
	dynamoName = iota
	dynamoID
	dynamoKeys
	dynamoSequence
	dynamoTime
	dynamoNew
	dynamoOld
)

var dynamoDB = &Format{
	Name: "dynamodb", Versions: order.Increasing, Type: "eventName", Changes: true,
	Row:     "dynamodb.NewImage.*.S,dynamodb.NewImage.*.N,dynamodb.NewImage.*.BOOL,dynamodb.NewImage.*.B,dynamodb.NewImage.*.M,dynamodb.NewImage.*.L,dynamodb.NewImage.*.SS,dynamodb.NewImage.*.NS",
	Deleted: "dynamodb.Keys.*.S,dynamodb.Keys.*.N,dynamodb.Keys.*.B",
	Creates: []string{"INSERT"}, Deletes: []string{"REMOVE"},
	read: readDynamoDB,
	places: []string{
		dynamoName: "eventName", dynamoID: "eventID", dynamoKeys: "dynamodb.Keys", dynamoSequence: "dynamodb.SequenceNumber",
		dynamoTime: "dynamodb.ApproximateCreationDateTime", dynamoNew: "dynamodb.NewImage", dynamoOld: "dynamodb.OldImage",
	},
}

func readDynamoDB(m *message, c *Change) *selectors.Refusal {
	if m.raw[dynamoKeys] == nil {
		return m.foreign(`"dynamodb.Keys"`)
	}
	for _, attribute := range byName(members(m.raw[dynamoKeys])) {
		var value []byte
		for _, typed := range members(attribute.raw) {
			value = first(value, text(typed.raw)) // some SDKs write the other types as null
		}
		c.Key = append(c.Key, value)
	}
	c.Order, c.Version, c.ID = Join(c.Key...), m.text(dynamoSequence), m.text(dynamoID)
	if c.Version == nil {
		// A record that went through Kinesis has no sequence number, and AWS says to know its repeats by their time.
		c.Version, c.Marks = m.text(dynamoTime), order.Inferred
		c.ID = digest(m.raw[dynamoName], c.Version, c.Order, m.raw[dynamoNew], m.raw[dynamoOld])
	}
	return nil
}
