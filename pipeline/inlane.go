package pipeline

import "github.com/orderly/orderly/codecs"

// SendInLane is [Context.Send] to the partition with the input's number, whatever the key. Records of
// different keys then keep their sequence.
func (c *Context) SendInLane(topic string, key, value []byte, headers []codecs.Header) {
	out := c.output(topic)
	c.checkSize(out, codecs.Size(key, value, headers))
	c.out.Add(out, c.lane.partitionIn(out), key, value, headers)
}
