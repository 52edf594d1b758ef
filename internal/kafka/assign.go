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
}

// assignor gives a member the same partition numbers in every topic, and moves as few as it can,
// since a lane that moves must restore its table.
type assignor struct {
	preferences Preferences
	planned     int32
	leading     int // the lanes of the plan that this member last made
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
	for lane, id := range shareOut(preferences, a.leading) {
		for topic, partitions := range topics {
			if lane < len(partitions) {
				plan.Add(id, topic, int32(lane))
			}
		}
	}
	return plan, nil
}

func (a *assignor) AssignmentData(string, map[string][]int32, int32) ([]byte, error) {
	return strconv.AppendInt(nil, int64(a.leading), 10), nil
}

func (a *assignor) OnAssignment(assignment *sarama.ConsumerGroupMemberAssignment, _ int32) {
	planned, _ := strconv.ParseInt(string(assignment.UserData), 10, 32) // zero makes the plan stale
	a.planned, a.preferences.Owned = int32(planned), nil
	for _, partitions := range assignment.Topics {
		if len(partitions) > len(a.preferences.Owned) {
			a.preferences.Owned = slices.Sorted(slices.Values(partitions))
		}
	}
}

// shareOut returns the owner of each lane.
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
	for round := range 3 {
		for _, id := range ids {
			claim(id, [][]int32{preferences[id].Owned, preferences[id].Cached, all}[round], limits[id])
		}
	}
	return owners
}
