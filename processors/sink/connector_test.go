package sink

import (
	"context"
	"net"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/pipeline/fault"
)

// farConn is a pipe that claims to lead to another machine.
type farConn struct{ net.Conn }

func (farConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 5432} }

// login has a mock server ask for the password, and returns the client's answer and Open's error.
func login(t *testing.T, c Config, request pgproto3.BackendMessage, kind uint32) (pgproto3.FrontendMessage, error) {
	c.URL, c.Password = "postgres://ann@127.0.0.1/shop?sslmode=disable", "hunter2"
	s, err := New(c)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	client, conn := net.Pipe()
	s.(*sqlSink).engine.(*postgres).conn.DialFunc = func(context.Context, string, string) (net.Conn, error) { return farConn{client}, nil }
	answers := make(chan pgproto3.FrontendMessage, 1)
	go func() {
		defer conn.Close()
		server := pgproto3.NewBackend(conn, conn)
		_, _ = server.ReceiveStartupMessage()
		server.Send(request)
		_, _ = server.Flush(), server.SetAuthType(kind)
		answer, _ := server.Receive()
		answers <- answer
	}()
	_, err = s.Open(t.Context(), Stream{Pipeline: "orders"})
	return <-answers, err
}

func TestAPostgresPasswordStaysOffCleartextLinks(t *testing.T) {
	plain := &pgproto3.AuthenticationCleartextPassword{}
	answer, err := login(t, Config{}, plain, pgproto3.AuthTypeCleartextPassword)
	if reason, _ := fault.Reason(err); answer != nil || reason != reasons.Misconfigured || !strings.Contains(err.Error(), "--allow-cleartext-secrets") {
		t.Errorf("the server got %v, and the error is %v", answer, err)
	}
	if answer, err := login(t, Config{AllowCleartextSecrets: true}, plain, pgproto3.AuthTypeCleartextPassword); answer == nil {
		t.Errorf("the password was not sent with consent: %v", err)
	}
	if answer, err := login(t, Config{}, &pgproto3.AuthenticationSASL{AuthMechanisms: []string{"SCRAM-SHA-256"}}, pgproto3.AuthTypeSASL); answer == nil {
		t.Errorf("SCRAM, which sends only a proof, was refused: %v", err)
	}
}
