package formats

import "github.com/twmb/franz-go/pkg/kbin"

// Action is what a repair does.
type Action string

const (
	// Replay runs a quarantined record again, ahead of the records that wait behind it.
	Replay Action = "replay"
	// Discard gives a quarantined record up, and lets the records behind it go on.
	Discard Action = "discard"
	// Command hands the record to the stage's own repair handler.
	Command Action = "command"
)

// Repair is an operator's instruction to a stage. A stage carries out each ID once.
type Repair struct {
	Action Action
	// ID is the quarantine entry's, or for a command any unique text.
	ID string
	// Row is the ordering key that the repair is about.
	Row    []byte
	Record Record
}

// Encode returns the value of the record on a stage's repair topic.
func (r *Repair) Encode() []byte {
	dst := kbin.AppendVarintString([]byte{format}, string(r.Action))
	dst = kbin.AppendVarintString(dst, r.ID)
	return r.Record.append(kbin.AppendVarintBytes(dst, r.Row))
}

// DecodeRepair reads what [Repair.Encode] wrote.
func DecodeRepair(value []byte) (r Repair, err error) {
	err = decode("repair", value, func(in *kbin.Reader) {
		r.Action, r.ID, r.Row = Action(in.VarintString()), in.VarintString(), in.VarintBytes()
		r.Record.read(in)
	})
	return r, err
}
