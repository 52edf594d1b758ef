// Package tooltest lets Orderly's own tests and benchmarks run the operator's tools in process. Go lets only code
// under cmd/orderly import the tools themselves. It is no part of the public API.
package tooltest

import (
	auditcmd "github.com/orderly/orderly/cmd/orderly/internal/audit"
	"github.com/orderly/orderly/cmd/orderly/internal/erase"
	"github.com/orderly/orderly/cmd/orderly/internal/load"
	"github.com/orderly/orderly/cmd/orderly/internal/plan"
	"github.com/orderly/orderly/cmd/orderly/internal/query"
	"github.com/orderly/orderly/cmd/orderly/internal/relief"
	"github.com/orderly/orderly/cmd/orderly/internal/replay"
	"github.com/orderly/orderly/cmd/orderly/internal/reset"
	"github.com/orderly/orderly/cmd/orderly/internal/run"
	"github.com/orderly/orderly/cmd/orderly/internal/seek"
	"github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	"github.com/orderly/orderly/cmd/orderly/internal/shared/health"
	"github.com/orderly/orderly/cmd/orderly/internal/shared/repair"
	"github.com/orderly/orderly/cmd/orderly/internal/shared/serve"
)

// The commands, for stagetest.Command, and the types of their settings and answers.
//
//nolint:revive // each is documented where it is defined
type (
	Admit         = relief.Admit
	Audit         = auditcmd.Command
	AuditConfig   = audit.Config
	AuditCounts   = audit.Counts
	AuditReport   = audit.Report
	Erase         = erase.Command
	EraseReport   = erase.Report
	Get           = query.Get
	Handback      = relief.Handback
	Load          = load.Command
	Plan          = plan.Command
	PlanACL       = plan.ACL
	PlanNeeds     = plan.Needs
	Quarantine    = repair.Quarantine
	RepairEntry   = repair.Entry
	Replay        = replay.Command
	Reset         = reset.Command
	Resume        = repair.Resume
	Route         = relief.Route
	Run           = run.Command
	Seek          = seek.Command
	ServeConfig   = serve.Config
	ServeToken    = serve.Token
	Table         = query.Table
	HealthFinding = health.Finding
	HealthPart    = health.Part
	HealthVerdict = health.Verdict
)

// The functions behind the commands.
var (
	AuditRun       = audit.Run
	ServeNewClient = serve.NewClient
	ServeOpen      = serve.Open
)
