package work_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/processors/sink"
)

func TestAnEchoedTokenReachesNoLogAndNoTopic(t *testing.T) {
	r := newRig(t)
	const token = `opensesame/<7>+"x"`
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		echo, _ := json.Marshal(req.Header.Get("X-Token"))
		http.Error(w, fmt.Sprint("refused ", string(echo), " ", req.URL.RawQuery), http.StatusBadRequest)
	}))
	defer server.Close()
	var seen bytes.Buffer
	r.config.Logger = slog.New(slog.NewTextHandler(&seen, &slog.HandlerOptions{Level: slog.LevelDebug}))
	r.config.Sink = sink.Config{URL: server.URL + "?token=" + url.QueryEscape(token), Headers: []string{"X-Token: " + token}}
	r.send("j")
	w, err := r.config.Open(t.Context())
	must(t, err)
	stop := r.run(w.Run)
	entry := r.awaitQuarantine(1)[0]
	stop()

	fmt.Fprint(&seen, r.attempts, w.Status())
	for _, topic := range []string{catalog.SettingsTopic(r.config.Name), catalog.QuarantineTopic(r.config.Name), catalog.RepairTopic(r.config.Stage())} {
		for _, record := range r.Read(topic) {
			fmt.Fprintf(&seen, "%s %s", record.Value, record.Headers)
		}
	}
	if !strings.Contains(entry.Message, "refused") || strings.Contains(seen.String(), "opensesame") {
		t.Errorf("the entry says %q, and this was written: %s", entry.Message, &seen)
	}
}
