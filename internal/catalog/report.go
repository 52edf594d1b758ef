package catalog

import (
	"encoding/json"
	"time"

	"github.com/orderly/orderly/internal/heavy"
)

// Report is where a stage instance's time went lately. It travels as the metadata of one of the instance's
// committed offsets, so it can be read with no address but the cluster's.
type Report struct {
	Format   int       `json:"orderly"`
	Instance string    `json:"instance"`
	At       time.Time `json:"at"`
	// Window is how long before At the rest covers.
	Window  time.Duration `json:"window"`
	Workers int           `json:"workers"`
	// Handling is the time in handlers and in the sink, summed over the workers, and Sink is the sink's part.
	Handling time.Duration `json:"handling"`
	Sink     time.Duration `json:"sink"`
	// GC is the process's CPU time in garbage collection.
	GC time.Duration `json:"gc"`
	// Keys are the ordering keys with the most of Handling, in nanoseconds, cut to 100 bytes.
	Keys []heavy.Key `json:"keys"`
}

// ReportFormat is the value of [Report.Format].
const ReportFormat = 1

// ParseReport reads an offset's metadata, and reports false if that is no report.
func ParseReport(metadata string) (r Report, ok bool) {
	ok = json.Unmarshal([]byte(metadata), &r) == nil && r.Format == ReportFormat
	return r, ok
}
