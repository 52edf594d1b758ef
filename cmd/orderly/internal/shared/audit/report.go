package audit

// Report is what an audit found. Its counts are the sums over Outputs.
type Report struct {
	// Clean is true when every record was checked against the real destination, and nothing is wrong or waits.
	Clean bool `json:"clean"`
	// Needs say what keeps the audit from being clean, apart from violations.
	Needs  []string `json:"needs"`
	Source string   `json:"source"`
	// Routes are the old and the new topic, once a migration has begun.
	Routes []string `json:"routes,omitempty"`
	Counts
	Outputs []Output `json:"outputs"`
	// Processors are the user's own stages.
	Processors []Processor `json:"processors,omitempty"`
	// Workers are the pipeline's share groups.
	Workers []Workers `json:"workers,omitempty"`
}

// Output accounts for the source against one applier's output.
type Output struct {
	// Applier is empty when the pipeline has none yet.
	Applier string `json:"applier"`
	// Read is the topic or table that was taken as the output.
	Read string `json:"read"`
	Counts
	// Needs say what keeps this output from being clean, apart from violations.
	Needs []string `json:"needs"`
	// Notes say how far the checks reach.
	Notes []string `json:"notes"`
	// Orders have a violation or a finding. MoreOrders counts those that are not listed.
	Orders     []Order `json:"orders"`
	MoreOrders int64   `json:"more_orders"`
}

// Order is one order's account. Both ids are empty for records that name no order.
type Order struct {
	Tenant string `json:"tenant_id"`
	Order  string `json:"order_id"`
	Counts
	// Examples are its first few violations, each with its source position.
	Examples []string `json:"examples,omitempty"`

	hash uint64
}

// Counts has Records, then the fates that add up to it, from Delivered to Lost, and then the rest.
type Counts struct {
	Records int64 `json:"records"`

	Delivered int64 `json:"delivered"`
	// Acknowledged counts what a destination has accepted, if that destination was not read.
	Acknowledged int64 `json:"acknowledged"`
	// Sequenced counts what is in NAME.sequenced, if the pipeline has no applier.
	Sequenced   int64 `json:"sequenced"`
	Duplicates  int64 `json:"duplicates"`
	Held        int64 `json:"held"`
	Parked      int64 `json:"parked"`
	Deferred    int64 `json:"deferred"`
	InFlight    int64 `json:"in_flight"`
	Quarantined int64 `json:"quarantined"`
	Discarded   int64 `json:"discarded"`
	Erased      int64 `json:"erased"`
	Coalesced   int64 `json:"coalesced"`
	BeforeStart int64 `json:"before_start"`
	HandedBack  int64 `json:"handed_back"`
	Tombstones  int64 `json:"tombstones"`
	LeftOut     int64 `json:"left_out"`
	Unchecked   int64 `json:"unchecked"`
	Lost        int64 `json:"lost"`

	Repeated  int64 `json:"repeated"`
	Reordered int64 `json:"reordered"`
	Altered   int64 `json:"altered"`
	NoSource  int64 `json:"no_source"`
	// Jumped counts dense versions that the output went past although nobody gave them up.
	Jumped int64 `json:"jumped"`

	// Skipped counts dense versions that an operator or a timeout gave up.
	Skipped int64 `json:"skipped_versions"`
	// SourceExpired counts outputs whose source records are gone.
	SourceExpired int64 `json:"source_expired"`
	// Newer counts records that came after the audit began and are still on their way. They are not among Records.
	Newer int64 `json:"newer"`
}

// Violations returns how often the pipeline's promise was broken.
func (c *Counts) Violations() int64 {
	return c.Lost + c.Repeated + c.Reordered + c.Altered + c.NoSource + c.Jumped
}

// Findings returns how many records may need an operator.
func (c *Counts) Findings() int64 { return c.Held + c.Parked + c.Quarantined }

// Count is one of the counts, with its name for people.
type Count struct {
	Name string
	N    *int64
}

// All lists the counts.
func (c *Counts) All() [27]Count {
	return [...]Count{
		{"records", &c.Records}, {"delivered", &c.Delivered}, {"acknowledged", &c.Acknowledged}, {"sequenced", &c.Sequenced},
		{"handed back", &c.HandedBack}, {"duplicates", &c.Duplicates},
		{"held", &c.Held}, {"parked", &c.Parked}, {"deferred", &c.Deferred}, {"in flight", &c.InFlight}, {"quarantined", &c.Quarantined},
		{"discarded", &c.Discarded}, {"erased", &c.Erased}, {"coalesced", &c.Coalesced}, {"before the start", &c.BeforeStart}, {"skipped tombstones", &c.Tombstones},
		{"left out by --types", &c.LeftOut}, {"unchecked", &c.Unchecked}, {"lost", &c.Lost}, {"repeated", &c.Repeated}, {"reordered", &c.Reordered},
		{"altered", &c.Altered}, {"output with no source", &c.NoSource}, {"versions jumped", &c.Jumped},
		{"versions skipped", &c.Skipped}, {"output whose source expired", &c.SourceExpired}, {"newer than the audit", &c.Newer},
	}
}

func (c *Counts) add(other *Counts) {
	theirs := other.All()
	for i, count := range c.All() {
		*count.N += *theirs[i].N
	}
}
