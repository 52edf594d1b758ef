package pipeline

import "github.com/orderly/orderly/internal/formats"

// SendInLane is [Context.Send] to the partition with the input's number, whatever the key. Records of
// different keys then keep their sequence.
func (c *Context) SendInLane(topic string, key, value []byte, headers []formats.Header) {
	out := c.output(topic)
	c.checkSize(out, formats.Size(key, value, headers))
	c.out.Add(out, c.lane.partitionIn(out), key, value, headers)
}
