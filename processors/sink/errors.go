package sink

import (
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/pipeline/fault"
)

func rejected(err error) error { return fault.Rejected(reasons.Rejected, err) }

func misconfigured(err error) error { return fault.Permanent(reasons.Misconfigured, err) }
