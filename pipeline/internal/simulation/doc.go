// Package simulation tests the real lanes, windows, scheduler, queues, tables and committer against a fake Kafka and
// a fake clock. It has only tests.
//
// Every goroutine of the runtime becomes a coroutine, and one runs at a time. So one seed decides everything: the
// settings, the input, the interleaving, failures of handlers and of the destination, crashes at each step of a commit,
// rebalances and zombies. After each commit, an oracle compares Kafka with a serial run of the committed prefix.
//
//	go test ./pipeline/internal/simulation                                    # 10,000 seeds, scripts and planted bugs
//	go test ./pipeline/internal/simulation -run TestSimulationSeeds -seed 42  # replay one seed, with its trace
//	go test ./pipeline/internal/simulation -run TestSimulationSeeds -seeds 1000000
//	go test ./pipeline/internal/simulation -run TestSimulationScripts -update # rewrite the scripts' expected output
//
// Not simulated: the Kafka protocol, goleveldb's files, the committer's pacing, and the loops in package pipeline, for
// which instance_test.go stands in. Coroutines switch only in handlers, sleeps and calls to Kafka, so data races are
// left to the race detector.
package simulation
