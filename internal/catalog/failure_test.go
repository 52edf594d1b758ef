package catalog

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/orderly/orderly/internal/heavy"
)

func TestTheLargestMetadataFitsABroker(t *testing.T) {
	escaped := heavy.Key{Key: strings.Repeat("\x00", 100), Weight: 1 << 60}
	report, err := json.Marshal(Report{Format: ReportFormat, Instance: strings.Repeat("i", 250), At: time.Now(), Keys: []heavy.Key{escaped, escaped, escaped}})
	if err != nil {
		t.Fatal(err)
	}
	metadata := WithMark(WithFailure(string(report), Failure{Error: "503 " + strings.Repeat("<\xff", 5000)}), strings.Repeat("m", 200))
	if len(metadata) > 4096 {
		t.Errorf("the metadata has %d bytes", len(metadata))
	}
	var read failing
	if err := json.Unmarshal([]byte(metadata), &read); err != nil || !strings.HasPrefix(read.Failure.Error, "503 <") {
		t.Errorf("the failure is %+v, %v", read.Failure, err)
	}
	if _, ok := ParseReport(metadata); !ok {
		t.Error("the report is lost")
	}
}
