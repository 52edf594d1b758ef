package conn

import "testing"

// The dialer's check is called directly. Nothing is dialled.
func TestCleartextSecretsStayOnLoopbackWhateverIsAdvertised(t *testing.T) {
	check := Config{SASL: Plain}.dialer().Control
	if err := check("tcp", "127.0.0.1:9092", nil); err != nil {
		t.Errorf("loopback was refused: %v", err)
	}
	if check("tcp", "192.0.2.1:9092", nil) == nil {
		t.Error("another host was allowed")
	}
}
