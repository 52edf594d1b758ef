// Package faults is the fault suite. It has only tests, which run stages as real processes and kill, freeze,
// wipe and cut them off. TestChaos is its seeded form; see docs/testing.md for the long run.
package faults
