package faults

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/orderly/orderly/test/testenv"
)

// proxy stands between one process and the test's brokers, on loopback, and can hold a request back, slow the
// link, or go silent.
type proxy struct {
	t     testing.TB
	addrs []string
	// renames turn each broker's address, as answers spell it, into the proxy's.
	renames [][2][]byte

	// up and down limit the bytes per second of all connections together.
	up, down *rate.Limiter
	// silences counts the calls of silence.
	silences atomic.Int64

	mu    sync.Mutex
	traps []*trap
	conns []net.Conn
}

// trap catches the next request of a kind that names a topic or group.
type trap struct {
	key    kmsg.Key
	naming string

	caught         chan struct{}
	request        []byte
	client, broker net.Conn
	answered       chan struct{}
}

func newProxy(t testing.TB, brokers []string) *proxy {
	p := &proxy{t: t, up: rate.NewLimiter(rate.Inf, packet), down: rate.NewLimiter(rate.Inf, packet)}
	spell := func(addr string) []byte {
		tcp, err := net.ResolveTCPAddr("tcp", addr)
		if err != nil {
			t.Fatal(err)
		}
		return binary.BigEndian.AppendUint32([]byte(tcp.IP.String()), uint32(tcp.Port))
	}
	for _, broker := range brokers {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { listener.Close() })
		p.addrs = append(p.addrs, listener.Addr().String())
		p.renames = append(p.renames, [2][]byte{spell(broker), spell(listener.Addr().String())})
		go func() {
			for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
				go p.relay(client, broker)
			}
		}()
	}
	t.Cleanup(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, c := range p.conns {
			c.Close()
		}
	})
	return p
}

func readFrame(c net.Conn) []byte {
	frame := make([]byte, 4)
	if _, err := io.ReadFull(c, frame); err != nil {
		return nil
	}
	frame = append(frame, make([]byte, binary.BigEndian.Uint32(frame))...)
	if _, err := io.ReadFull(c, frame[4:]); err != nil {
		return nil
	}
	return frame
}

func (p *proxy) relay(client net.Conn, addr string) {
	broker, err := net.Dial("tcp", addr)
	if err != nil {
		client.Close()
		return
	}
	p.mu.Lock()
	p.conns = append(p.conns, client, broker)
	p.mu.Unlock()
	born := p.silences.Load()
	silent := func() bool { return p.silences.Load() != born }
	trapped := make(chan *trap, 1)
	go func() {
		defer func() {
			if !silent() {
				client.Close()
			}
		}()
		for answer := readFrame(broker); answer != nil; answer = readFrame(broker) {
			select {
			case t := <-trapped:
				if bytes.Equal(answer[4:8], t.request[8:12]) { // the correlation id
					close(t.answered)
					_, _ = io.Copy(io.Discard, broker) // the client hears nothing more
					return
				}
				trapped <- t
			default:
			}
			for _, rename := range p.renames {
				answer = bytes.ReplaceAll(answer, rename[0], rename[1])
			}
			if !silent() {
				p.carry(p.down, client, answer)
			}
		}
	}()
	for request := readFrame(client); request != nil; request = readFrame(client) {
		if silent() {
			continue
		}
		if t := p.catch(request); t != nil {
			t.request, t.client, t.broker = request, client, broker
			trapped <- t
			close(t.caught)
			return
		}
		p.carry(p.up, broker, request)
	}
	broker.Close()
}

const packet = 16 << 10

// carry passes a frame on at the link's speed. A dead peer ends the loop that reads from it.
func (p *proxy) carry(link *rate.Limiter, to net.Conn, frame []byte) {
	if link.Limit() == rate.Inf {
		_, _ = to.Write(frame)
		return
	}
	for part := range slices.Chunk(frame, packet) {
		time.Sleep(link.ReserveN(time.Now(), len(part)).Delay())
		if _, err := to.Write(part); err != nil {
			return
		}
	}
}

// limit sets the link's bytes per second, in each direction.
func (p *proxy) limit(speed rate.Limit) {
	p.up.SetLimit(speed)
	p.down.SetLimit(speed)
}

// silence makes the open connections drop everything, as a firewall that forgot them would. New ones work.
func (p *proxy) silence() { p.silences.Add(1) }

func (p *proxy) catch(request []byte) *trap {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, t := range p.traps {
		if int16(binary.BigEndian.Uint16(request[4:])) == t.key.Int16() && bytes.Contains(request, []byte(t.naming)) {
			p.traps = append(p.traps[:i], p.traps[i+1:]...)
			return t
		}
	}
	return nil
}

func (p *proxy) hold(key kmsg.Key, naming string) *trap {
	t := &trap{key: key, naming: naming, caught: make(chan struct{}), answered: make(chan struct{})}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.traps = append(p.traps, t)
	return t
}

func await(t testing.TB, what string, done <-chan struct{}) {
	t.Helper()
	testenv.Eventually(t, what, func() bool {
		select {
		case <-done:
			return true
		default:
			return false
		}
	})
}

func (p *proxy) await(t *trap) *trap {
	p.t.Helper()
	await(p.t, "a request "+t.key.Name(), t.caught)
	return t
}

// deliver lets the broker have a held request, and keeps the answer from the client.
func (p *proxy) deliver(t *trap) {
	p.t.Helper()
	if _, err := t.broker.Write(t.request); err != nil {
		p.t.Fatal(err)
	}
	await(p.t, "the answer to "+t.key.Name(), t.answered)
}
