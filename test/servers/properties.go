package servers

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
)

const (
	plainListener      = "PLAINTEXT"
	controllerListener = "CONTROLLER"
)

// protocols maps every listener to its security protocol.
func (k *Kafka) protocols() map[string]string {
	protocols := map[string]string{plainListener: "PLAINTEXT", controllerListener: "PLAINTEXT"}
	maps.Copy(protocols, k.options.Listeners)
	return protocols
}

// properties returns broker i's settings file.
func (k *Kafka) properties(i int) []byte {
	var listeners, advertised, protocols, voters []string
	for name, protocol := range k.protocols() {
		if name == controllerListener && k.needsZooKeeper() {
			continue
		}
		listener := name + "://" + k.addrs[name][i]
		listeners = append(listeners, listener)
		protocols = append(protocols, name+":"+protocol)
		if name != controllerListener {
			advertised = append(advertised, listener)
		}
	}
	for id, addr := range k.addrs[controllerListener] {
		voters = append(voters, fmt.Sprintf("%d@%s", id, addr))
	}
	replicas, inSync := strconv.Itoa(k.options.Brokers), strconv.Itoa(k.options.Brokers/2+1)

	properties := map[string]string{
		"broker.rack":                    "rack-" + strconv.Itoa(i),
		"log.dirs":                       k.file(i, "data"),
		"listeners":                      strings.Join(listeners, ","),
		"advertised.listeners":           strings.Join(advertised, ","),
		"listener.security.protocol.map": strings.Join(protocols, ","),
		"inter.broker.listener.name":     plainListener,
		"auto.create.topics.enable":      "false",

		"default.replication.factor":                       replicas,
		"offsets.topic.replication.factor":                 replicas,
		"transaction.state.log.replication.factor":         replicas,
		"share.coordinator.state.topic.replication.factor": replicas,
		"min.insync.replicas":                              inSync,
		"transaction.state.log.min.isr":                    inSync,
		"share.coordinator.state.topic.min.isr":            inSync,

		// Small, so that several clusters fit on one machine.
		"offsets.topic.num.partitions":                 "3",
		"transaction.state.log.num.partitions":         "3",
		"share.coordinator.state.topic.num.partitions": "3",
		"log.cleaner.dedupe.buffer.size":               "16777216",

		// Short, so that tests of failures do not wait long.
		"group.initial.rebalance.delay.ms":                            "0",
		"group.min.session.timeout.ms":                                "1000",
		"group.share.min.record.lock.duration.ms":                     "1000",
		"group.share.min.heartbeat.interval.ms":                       "500",
		"group.share.heartbeat.interval.ms":                           "500",
		"transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
		"broker.heartbeat.interval.ms":                                "500",
		"broker.session.timeout.ms":                                   "6000",
	}
	if k.needsZooKeeper() {
		properties["broker.id"] = strconv.Itoa(i)
		properties["zookeeper.connect"] = k.zooKeeperAddr()
		properties["zookeeper.connection.timeout.ms"] = "60000"
	} else {
		properties["node.id"] = strconv.Itoa(i)
		properties["process.roles"] = "broker,controller"
		properties["controller.listener.names"] = controllerListener
		properties["controller.quorum.voters"] = strings.Join(voters, ",")
	}
	maps.Copy(properties, k.options.Properties)

	var file []byte
	for _, key := range slices.Sorted(maps.Keys(properties)) {
		file = fmt.Appendf(file, "%s=%s\n", key, escapeProperty(properties[key]))
	}
	return file
}

// escapeProperty writes a value for a Java properties file, which is read as Latin-1.
func escapeProperty(value string) []byte {
	var escaped []byte
	for _, unit := range utf16.Encode([]rune(value)) {
		if unit < ' ' || unit > '~' || unit == '\\' {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		} else {
			escaped = append(escaped, byte(unit))
		}
	}
	return escaped
}
