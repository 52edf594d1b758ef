package run

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/test/stagetest"
)

func TestARunEndsWhenTheSinkRejectsEverything(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadRequest) }))
	t.Cleanup(server.Close)
	for _, orders := range []int{1, 200} {
		t.Run(fmt.Sprint(orders), func(t *testing.T) {
			t.Parallel()
			var events strings.Builder
			for i := range orders {
				fmt.Fprintf(&events, `{"tenant_id":"t","order_id":"o%d","version":1}`+"\n", i)
			}
			got := stagetest.Command[Command](t, events.String(), "-", "--sink", server.URL)
			if got.Status != cli.Findings || !strings.Contains(got.Err, fmt.Sprint("quarantined ", orders)) {
				t.Errorf("%+v", got)
			}
		})
	}
}

func TestARunKeepsCredentialsOffCleartextLinks(t *testing.T) {
	// With no file to read, a run that passed the check would still send nothing.
	got := stagetest.Command[Command](t, "", "missing.jsonl", "--sink", "http://shop.example/?token=t")
	if got.Status == 0 || !strings.Contains(got.Err, "--allow-cleartext-secrets") {
		t.Errorf("%+v", got)
	}
	got = stagetest.Command[Command](t, "", "missing.jsonl", "--sink", "http://shop.example/?token=t", "--allow-cleartext-secrets")
	if !strings.Contains(got.Err, "missing.jsonl") {
		t.Errorf("%+v", got)
	}
}
