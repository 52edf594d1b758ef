package catalog

import "time"

// Scrubbed is what an instance records once its files have nothing of what is erased.
type Scrubbed struct {
	// Erasures counts those that it knew of.
	Erasures int `json:"erasures"`
	// Retain is its --retain, by which it trims the streams that it writes.
	Retain time.Duration `json:"retain"`
}

// ScrubbedKey names that setting.
func ScrubbedKey(group, instance string) string { return StageKey(group, "scrubbed/"+instance) }

// TrimEvery returns how often a stage with this --retain trims its streams.
func TrimEvery(retain time.Duration) time.Duration { return min(retain, 10*time.Minute) }
