package codecs

import "github.com/orderly/orderly/internal/orderkey"

// RowKey returns the table key of an order id in the record's tenant, so that a stage's Join and Lookup find an order
// by its id. A key that has a tenant already stays as it is.
func (StateCodec) RowKey(key []byte, r *Record) []byte {
	if _, _, whole := orderkey.Split(key); whole {
		return key
	}
	return orderkey.Of(nil, &Record{Key: key, Headers: r.Headers})
}
