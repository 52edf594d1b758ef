package serve

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/repair"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/state/query"
)

const (
	// repairWait is how long a request waits for its outcome, as the commands do by default.
	repairWait       = 10 * time.Second
	repairTimeout    = 100 * time.Second
	maxRepairRequest = 64 << 10
)

// RepairRequest asks for a repair.
type RepairRequest struct {
	// Action is replay or discard, with IDs, or else resume or skip, with Order and Tenant.
	Action string     `json:"action"`
	IDs    []string   `json:"ids,omitempty"`
	Order  query.Text `json:"order_id,omitempty"`
	Tenant query.Text `json:"tenant_id,omitempty"`
	// To is the version at which a skip goes on. It is text, since JSON's numbers lose digits.
	To string `json:"to,omitempty"`
	// Send is false for a request that only checks the repair, and says what it would do.
	Send bool `json:"send,omitempty"`
}

// RepairAnswer is what a repair would do, or has done.
type RepairAnswer struct {
	Results []repair.Result `json:"results"`
	// Effects says in words what would happen, and Confirm is the request that does just that. They are set only if
	// nothing was sent and something can be.
	Effects []string       `json:"effects,omitempty"`
	Confirm *RepairRequest `json:"confirm,omitempty"`
}

func (r *RepairRequest) validate() error {
	byID, byOrder := r.Action == "replay" || r.Action == "discard", r.Action == "resume" || r.Action == "skip"
	switch {
	case !byID && !byOrder:
		return errors.New("action must be resume, skip, replay or discard")
	case byID && (len(r.IDs) == 0 || slices.Contains(r.IDs, "") || r.Order+r.Tenant != ""):
		return fmt.Errorf("%s needs ids, and takes no order_id or tenant_id", r.Action)
	case byOrder && (r.Order == "" || len(r.IDs) > 0):
		return fmt.Errorf("%s needs order_id, and takes no ids", r.Action)
	case r.To != "" && r.Action != "skip":
		return errors.New("only skip takes to")
	case r.To == "" && r.Action == "skip" && r.Send:
		return errors.New("skip needs to, so that a repeated request does not skip the next gap too")
	}
	return nil
}

func (s *Server) serveRepair(w http.ResponseWriter, r *http.Request) {
	if !s.repairs {
		refuse(w, http.StatusForbidden, "this server only reads; start it with --allow-repairs, or use the commands")
		return
	}
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		refuse(w, http.StatusUnsupportedMediaType, "the request must be application/json")
		return
	}
	var request RepairRequest
	body := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRepairRequest))
	body.DisallowUnknownFields()
	if err := cmp.Or(body.Decode(&request), request.validate()); err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), repairTimeout)
	defer cancel()
	answer, err := s.repair(ctx, request)
	if request.Send {
		for _, result := range answer.Results {
			s.log.Info("repair", "action", result.Action, "entry", result.ID, "stage", result.Stage, "outcome", result.Outcome, "client", r.RemoteAddr)
		}
		if err != nil {
			s.log.Warn("a repair failed", "action", request.Action, "client", r.RemoteAddr, "error", err)
		}
	}
	respond(w, answer, err)
}

func (s *Server) repair(ctx context.Context, r RepairRequest) (answer RepairAnswer, err error) {
	if r.Action == "skip" && r.To == "" {
		order, err := s.oneOrder(ctx, query.Lookup{Order: string(r.Order), Tenant: string(r.Tenant)})
		if err != nil || len(order.Held) == 0 {
			return RepairAnswer{Results: []repair.Result{}}, err
		}
		r.To = string(order.Held[0])
	}
	answer.Results, err = s.runCommand(ctx, r)
	if err != nil || r.Send || slices.ContainsFunc(answer.Results, func(r repair.Result) bool { return r.Outcome == "refused" }) {
		return answer, err
	}
	// The confirmation names the entries or the version, so it does no more than was shown, however late it comes.
	confirm := RepairRequest{Send: true}
	for _, result := range answer.Results {
		if result.Outcome != "not_sent" {
			continue
		}
		answer.Effects, answer.Confirm = append(answer.Effects, effect(result)), &confirm
		confirm.Action = result.Action
		if result.ID != "" {
			confirm.IDs = append(confirm.IDs, result.ID)
		} else {
			confirm.Order, confirm.Tenant, confirm.To = r.Order, cmp.Or(r.Tenant, query.Text(result.Tenant)), r.To
		}
	}
	return answer, nil
}

// runCommand runs the command that a request stands for, so that the page and the terminal cannot differ.
func (s *Server) runCommand(ctx context.Context, r RepairRequest) (results []repair.Result, err error) {
	sending := repair.Sending{Address: s.address, DryRun: !r.Send, Wait: repairWait, JSON: true}
	change := repair.Change{Sending: sending, Selector: repair.Selector{IDs: r.IDs}}
	var tenant *string
	if r.Tenant != "" {
		tenant = new(string(r.Tenant))
	}
	var run func(context.Context, *cli.IO) error
	switch r.Action {
	case "replay":
		run = (&repair.Replay{Change: change}).Run
	case "discard":
		run = (&repair.Discard{Change: change}).Run
	case "resume":
		run = (&repair.Resume{Sending: sending, Order: string(r.Order), Tenant: tenant}).Run
	default:
		to, err := strconv.ParseUint(r.To, 10, 64)
		if err != nil {
			return nil, fmt.Errorf("%w: to must be a whole number", query.ErrInvalid)
		}
		run = (&repair.Skip{Sending: sending, Order: string(r.Order), Tenant: tenant, To: &to}).Run
	}
	var out bytes.Buffer
	err = run(ctx, &cli.IO{Out: &out, Err: io.Discard})
	// A command that has answered in full has the reason for its exit status in the outcomes.
	if unanswered := json.Unmarshal(out.Bytes(), &results); unanswered != nil {
		return nil, fmt.Errorf("%w: %w", errRepair, cmp.Or(err, unanswered))
	}
	return results, nil
}

// effect says what sending a repair does.
func effect(r repair.Result) string {
	order := "no known order"
	if r.Order != "" {
		order = fmt.Sprintf("order %q", r.Order)
	}
	if r.Tenant != "" {
		order += fmt.Sprintf(" in tenant %q", r.Tenant)
	}
	switch r.Action {
	case "skip":
		return fmt.Sprintf("%s gives up %s of %s, and releases the held events that follow. "+
			"If a skipped version still comes, it is quarantined. This cannot be undone.", r.Stage, r.Detail, order)
	case "discard":
		return fmt.Sprintf("%s gives up entry %s, of %s, and never passes that record on. "+
			"Any events that it parked go on without it. This cannot be undone.", r.Stage, r.ID, order)
	default:
		return fmt.Sprintf("%s runs entry %s, of %s, again and unchanged, and then any events that it parked. "+
			"A sink or a handler is called again. If it fails, it is quarantined again.", r.Stage, r.ID, order)
	}
}
