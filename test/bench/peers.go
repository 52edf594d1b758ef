package main

// The peers' settings were chosen by measuring on two cores. All compress with snappy, as Orderly does, unless
// they are tuned for delay. --try measures others.

const javaTuning = "-Xms2g -Xmx2g -Xmn1g -XX:+UseParallelGC -XX:+UseTransparentHugePages"

// largeRequests saves round trips.
const largeRequests = "consumer.max.partition.fetch.bytes=8388608 producer.max.request.size=8388608"

const streamsTuning = javaTuning + " " + largeRequests + `
	store=memory record-cache=false hashed-rows=1000000
	num.stream.threads=2 commit.interval.ms=1000 max.task.idle.ms=-1 buffered.records.per.partition=50000
	enable.metrics.push=false consumer.heartbeat.interval.ms=200
	consumer.max.poll.records=10000 consumer.receive.buffer.bytes=1048576
	producer.compression.type=snappy producer.batch.size=262144 producer.linger.ms=100
	producer.buffer.memory=134217728 producer.send.buffer.bytes=1048576`

// streamsLiveTuning is for the shortest delay under a light load.
const streamsLiveTuning = `
	num.stream.threads=1 commit.interval.ms=5 poll.ms=1 retry.backoff.ms=1
	producer.batch.size=16384 producer.compression.type=none`

// Flink is as fast in a smaller heap, which grows only for large state.
const flinkTuning = javaTuning + ` -Xms768m -Xmn384m
	parallelism.default=1 shuffle=false pipeline.object-reuse=true state.backend.type=hashmap
	execution.checkpointing.interval=3s transactions=POOLING live=false
	consumer.max.poll.records=10000 consumer.receive.buffer.bytes=1048576 consumer.register.consumer.metrics=false
	producer.compression.type=snappy producer.batch.size=262144 producer.linger.ms=100
	producer.send.buffer.bytes=1048576 producer.register.producer.metrics=false`

// flinkLiveTuning has the shortest interval that Flink allows.
const flinkLiveTuning = `
	live=true execution.checkpointing.interval=10ms producer.batch.size=16384 producer.retry.backoff.ms=1`

func streams() contender {
	return javaPeer("streams", "Kafka Streams").with(streamsTuning)
}

func flink() contender {
	return javaPeer("flink", "Flink").with(flinkTuning)
}

func javaPeer(name, label string) contender {
	return contender{name: name, label: label, java: name, peer: true, output: ".out", needs: []string{".out"}, groups: []string{""}}
}

func franzLoop(args ...string) contender {
	return contender{
		name: "franz-go", label: "franz-go loop", peer: true, output: ".out", needs: []string{".out"}, groups: []string{""},
		commands: goMain("test/bench/franz", args...),
	}
}

func plainGoka() contender {
	return contender{
		name: "goka", label: "plain goka", peer: true, needs: []string{".by-order", ".sequence-table", ".out"}, output: ".out",
		groups: []string{".rekey", ".sequence"}, commands: goMain("test/bench/plaingoka"),
	}
}
