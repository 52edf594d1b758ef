package catalog_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/orderly/orderly/internal/catalog"
)

func TestVitalsFitAnOffsetsMetadataAndNeverNameAPartOfAKey(t *testing.T) {
	escaped := strings.Repeat("\x00", 5000)
	v := catalog.Vitals{
		Instance: strings.Repeat("g", 249), Starting: escaped, Restarts: &catalog.Failure{Error: escaped},
		Stuck: &catalog.Stuck{Key: []byte(escaped)},
	}
	for range 50 {
		v.Waits = append(v.Waits, catalog.Wait{WaitClass: catalog.WaitClass{Reason: escaped, Parked: true}, Keys: 1, Key: []byte("k"), Message: escaped})
	}
	var read catalog.Vitals
	note := v.Encode()
	if err := json.Unmarshal([]byte(note), &read); err != nil || len(note) > 4096 || len(read.Waits) == 0 || read.Stuck.Key != nil {
		t.Errorf("%d bytes, %v: %s", len(note), err, note)
	}
	if v.Waits[0].Message != escaped {
		t.Error("Encode has changed its vitals")
	}
}
