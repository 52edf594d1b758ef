package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// link is a proxy that puts one broker a round trip away. It delays every request and answer by half of that, and
// limits neither bandwidth nor what is in flight.
type link struct {
	broker netip.AddrPort
	delay  time.Duration // each way
	frames sync.Pool
}

// frame is a request or an answer on its way.
type frame struct {
	bytes []byte
	due   time.Time
}

// startLink returns the address that stands for the broker until ctx ends. The broker must be local.
func startLink(ctx context.Context, broker netip.AddrPort, roundTrip time.Duration) (string, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: broker.Addr().AsSlice()})
	if err != nil {
		return "", err
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	l := &link{broker: broker, delay: roundTrip / 2, frames: sync.Pool{New: func() any { return new(frame) }}}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go l.relay(client, uint16(listener.Addr().(*net.TCPAddr).Port))
		}
	}()
	return listener.Addr().String(), nil
}

func (l *link) relay(client net.Conn, port uint16) {
	broker, err := net.Dial("tcp", l.broker.String())
	if err != nil {
		client.Close()
		return
	}
	// Answers name the broker by host and port. Left as they are, they would lead the client around the link.
	spell := func(port uint16) []byte {
		return binary.BigEndian.AppendUint32([]byte(l.broker.Addr().String()), uint32(port))
	}
	direct, linked := spell(l.broker.Port()), spell(port)
	go l.carry(broker, client, func([]byte) {})
	l.carry(client, broker, func(answer []byte) {
		for at := bytes.Index(answer, direct); at >= 0; at = bytes.Index(answer, direct) {
			answer = answer[at+copy(answer[at:], linked):]
		}
	})
}

// carry passes frames on until from closes, and then closes to.
func (l *link) carry(to, from net.Conn, edit func([]byte)) {
	flying := make(chan *frame, 1024)
	defer close(flying)
	go func() {
		defer to.Close()
		for f := range flying {
			time.Sleep(time.Until(f.due))
			_, _ = to.Write(f.bytes) // the other direction notices a closed peer
			l.frames.Put(f)
		}
	}()
	for {
		var size [4]byte
		_, err := io.ReadFull(from, size[:])
		if err != nil {
			return
		}
		f := l.frames.Get().(*frame)
		f.due = time.Now().Add(l.delay)
		length := int(binary.BigEndian.Uint32(size[:]))
		f.bytes = slices.Grow(append(f.bytes[:0], size[:]...), length)[:len(size)+length]
		_, err = io.ReadFull(from, f.bytes[len(size):])
		if err != nil {
			return
		}
		edit(f.bytes)
		flying <- f
	}
}
