package kafka

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	"github.com/IBM/sarama"
)

// Preferences are what a member tells the group's leader.
type Preferences struct {
	// Owned are its lanes in the last generation, and Cached those that its disk had at its start.
	Owned, Cached []int32
	// Only are lanes that it wants to itself, and no others while another member can take those.
	Only []int32

	// Standbys is how many copies of each lane's table it asks for. With none it has none of the rest, and
	// gets its lanes at once.
	Standbys int `json:",omitempty"`
	// Copies are those of the last generation, and Warm the ones among them that are current.
	Copies
	Warm []int32 `json:",omitempty"`
	// Since is the generation in which Owned last changed.
	Since int32 `json:",omitempty"`
	// Rejoins counts its requests for a new plan. Kafka makes one only if what a member tells has changed.
	Rejoins int `json:",omitempty"`
}

// assignor gives a member the same partition numbers in every topic, and moves as few as it can,
// since a lane that moves must restore its table.
type assignor struct {
	preferences Preferences
	planned     int32
	// leading is the lanes of the plan that this member last made, and copies has its members that keep standbys.
	leading int
	copies  map[string]Copies
}

func (*assignor) Name() string { return "orderly-lanes" }

func (a *assignor) SubscriptionUserData([]string) ([]byte, error) { return json.Marshal(a.preferences) }

func (a *assignor) Plan(members map[string]sarama.ConsumerGroupMemberMetadata, topics map[string][]int32) (sarama.BalanceStrategyPlan, error) {
	preferences := map[string]Preferences{}
	plan := sarama.BalanceStrategyPlan{}
	for id, member := range members {
		var w Preferences
		if err := json.Unmarshal(member.UserData, &w); err != nil {
			return nil, err
		}
		preferences[id], plan[id] = w, map[string][]int32{}
	}
	a.leading = 0
	for _, partitions := range topics {
		a.leading = max(a.leading, len(partitions))
	}
	owners, copies := planLanes(preferences, a.leading)
	a.copies = map[string]Copies{}
	for id, w := range preferences {
		if w.Standbys > 0 {
			a.copies[id] = copies[id]
		}
	}
	for lane, id := range owners {
		for topic, partitions := range topics {
			if lane < len(partitions) {
				plan.Add(id, topic, int32(lane))
			}
		}
	}
	return plan, nil
}

// AssignmentData is a bare number for a member without standbys, which may be of an earlier release.
func (a *assignor) AssignmentData(id string, _ map[string][]int32, _ int32) ([]byte, error) {
	if copies, ok := a.copies[id]; ok {
		return json.Marshal(share{int32(a.leading), copies})
	}
	return strconv.AppendInt(nil, int64(a.leading), 10), nil
}

func (a *assignor) OnAssignment(assignment *sarama.ConsumerGroupMemberAssignment, generation int32) {
	var mine share
	if json.Unmarshal(assignment.UserData, &mine) != nil {
		_ = json.Unmarshal(assignment.UserData, &mine.Planned) // zero makes the plan stale
	}
	had := a.preferences.Owned
	a.planned, a.preferences.Owned, a.preferences.Copies = mine.Planned, nil, mine.Copies
	for _, partitions := range assignment.Topics {
		if len(partitions) > len(a.preferences.Owned) {
			a.preferences.Owned = slices.Sorted(slices.Values(partitions))
		}
	}
	// Or sarama would fetch each partition's offset, one request after another, before the generation can begin.
	clear(assignment.Topics)
	if a.preferences.Standbys > 0 && !slices.Equal(had, a.preferences.Owned) {
		a.preferences.Since = generation
	}
}

// shareOut returns the member that each lane should have.
func shareOut(preferences map[string]Preferences, lanes int) []string {
	owners, load, free := make([]string, lanes), map[string]int{}, lanes
	claim := func(id string, wanted []int32, limit int) {
		for _, lane := range wanted {
			if int(lane) < lanes && lane >= 0 && owners[lane] == "" && load[id] < limit {
				owners[lane] = id
				load[id]++
				free--
			}
		}
	}
	ids := slices.Sorted(maps.Keys(preferences))
	for _, id := range ids {
		claim(id, preferences[id].Only, lanes)
	}
	if rest := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return load[id] > 0 }); len(rest) > 0 {
		ids = rest
	}
	// The lanes that do not divide evenly stay with those that have the most.
	slices.SortStableFunc(ids, func(a, b string) int { return cmp.Compare(len(preferences[b].Owned), len(preferences[a].Owned)) })
	limits := map[string]int{}
	for i, id := range ids {
		limits[id] = load[id] + (free+len(ids)-1-i)/len(ids)
	}
	all := (&Topic{Partitions: int32(lanes)}).All()
	for round := range 6 {
		for _, id := range ids {
			w := preferences[id]
			claim(id, [][]int32{w.Owned, w.Awaited, w.Warm, w.Standby, w.Cached, all}[round], limits[id])
		}
	}
	return owners
}
