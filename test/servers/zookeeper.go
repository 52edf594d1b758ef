package servers

import (
	"fmt"
	"net"
	"os"
	"strings"
)

// needsZooKeeper is true before Kafka 3, whose KRaft mode was only a preview.
func (k *Kafka) needsZooKeeper() bool { return strings.HasPrefix(k.options.Version, "2.") }

// zooKeeperAddr is the port that the first controller would otherwise have.
func (k *Kafka) zooKeeperAddr() string { return k.addrs[controllerListener][0] }

// startZooKeeper runs the server that comes with Kafka. It does not wait for it, since the brokers do.
func (k *Kafka) startZooKeeper() error {
	host, port, err := net.SplitHostPort(k.zooKeeperAddr())
	if err != nil {
		return err
	}
	file := k.dir.file("zookeeper.properties")
	properties := fmt.Appendf(nil, "dataDir=%s\nclientPortAddress=%s\nclientPort=%s\nadmin.enableServer=false\nforceSync=no\n",
		escapeProperty(k.dir.file("zookeeper.data")), host, port)
	if err := os.WriteFile(file, properties, 0o600); err != nil {
		return err
	}
	k.zooKeeper, err = command{
		args: []string{"java", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
			"-cp", k.classpath, "org.apache.zookeeper.server.ZooKeeperServerMain", file},
		log:          k.dir.file("zookeeper.log"),
		orphanSignal: "KILL",
	}.start()
	return err
}
