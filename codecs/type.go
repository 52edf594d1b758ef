package codecs

// ReadType is [Parser.Type] for a caller that must not take a schema registry's silence for an event with no type.
func (p *Parser) ReadType(r *Record) ([]byte, error) {
	var found [1][]byte
	r, _ = p.withOldKey(r)
	refusal := p.typeField.Extract(r, found[:])
	if refusal != nil && refusal.Transient {
		return nil, refusal.Err()
	}
	return found[0], nil
}
