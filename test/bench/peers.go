package main

// Each peer has the settings that were fastest on two cores. --try measures others.

const javaTuning = "-Xms2g -Xmx2g -Xmn1g -XX:+UseParallelGC -XX:+UseTransparentHugePages"

const streamsTuning = javaTuning + `
	store=memory record-cache=true hashed-rows=8192 statestore.cache.max.bytes=268435456
	num.stream.threads=2 commit.interval.ms=1000 max.task.idle.ms=-1 buffered.records.per.partition=50000
	enable.metrics.push=false consumer.heartbeat.interval.ms=200
	consumer.max.poll.records=10000 consumer.receive.buffer.bytes=1048576
	producer.compression.type=snappy producer.batch.size=262144 producer.linger.ms=100
	producer.buffer.memory=134217728 producer.send.buffer.bytes=1048576`

// streamsLiveTuning is for the shortest delay under a light load.
const streamsLiveTuning = `
	num.stream.threads=1 commit.interval.ms=25 poll.ms=5 retry.backoff.ms=5 producer.batch.size=16384`

const flinkTuning = javaTuning + `
	parallelism.default=1 shuffle=false pipeline.object-reuse=true state.backend.type=hashmap
	execution.checkpointing.interval=1s transactions=POOLING live=false
	consumer.max.poll.records=10000 consumer.receive.buffer.bytes=1048576 consumer.register.consumer.metrics=false
	producer.compression.type=snappy producer.batch.size=262144 producer.linger.ms=100
	producer.send.buffer.bytes=1048576 producer.register.producer.metrics=false`

const flinkLiveTuning = `
	live=true execution.checkpointing.interval=50ms producer.batch.size=16384 producer.retry.backoff.ms=5`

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
