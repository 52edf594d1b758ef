package store

// GetCommitted is [Table.Get] without the writes that Kafka has not committed.
func (t *Table) GetCommitted(key []byte) ([]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err != nil {
		return nil, t.err
	}
	if value, ok := t.cache.get(key); ok {
		return value, nil
	}
	return t.disk.get(key)
}
