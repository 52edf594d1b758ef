package peers.streams;

import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.state.Stores;
import peers.Peer;

/** Rekey and sequence in Kafka Streams, exactly once; with --hops 3, an applier too. */
public final class Main extends Peer {
  private Main(String[] args) {
    super(args);
  }

  public static void main(String[] args) throws Exception {
    new Main(args).run();
  }

  @Override
  protected AutoCloseable start(String name, String source, Runnable running, Runnable delivered) {
    var streams = new KafkaStreams(topology(name, source, running, delivered), config(name));
    streams.setStateListener(
        (state, previous) -> {
          if (state == KafkaStreams.State.RUNNING) {
            running.run();
          } else if (state == KafkaStreams.State.ERROR) {
            Runtime.getRuntime().halt(1);
          }
        });
    streams.start();
    return streams;
  }

  private Topology topology(String name, String source, Runnable running, Runnable delivered) {
    var builder = new StreamsBuilder();
    var store = Stores.persistentKeyValueStore(Sequence.STORE);
    builder.addStateStore(
        Stores.keyValueStoreBuilder(store, Serdes.Bytes(), Serdes.ByteArray()).withCachingEnabled());
    KStream<byte[], byte[]> events =
        builder
            .<byte[], byte[]>stream(source)
            .map(
                (key, payload) -> {
                  running.run(); // stateless tasks start before the state is RUNNING
                  return Rekey.byOrder(payload);
                })
            .repartition()
            .processValues(Sequence::new, Sequence.STORE);
    if (flag("hops").equals("3")) {
      events.to(name + ".sequenced");
      events = builder.stream(name + ".sequenced");
    }
    events.peek((key, value) -> delivered.run()).to(name + ".out");
    return builder.build();
  }

  private Properties config(String name) {
    var config = new Properties();
    config.put("application.id", name);
    config.put("state.dir", flag("state-dir"));
    config.put("processing.guarantee", "exactly_once_v2");
    config.put("default.key.serde", Serdes.ByteArraySerde.class);
    config.put("default.value.serde", Serdes.ByteArraySerde.class);
    config.put("rocksdb.config.setter", RocksTuning.class);
    // Its producer threads and the broker need the other cores; a thread per core was slower.
    config.put("num.stream.threads", Math.max(1, Runtime.getRuntime().availableProcessors() / 2));
    config.put("commit.interval.ms", 500);
    config.put("statestore.cache.max.bytes", 256 << 20);
    config.put("max.task.idle.ms", -1); // nothing is joined by time
    config.put("buffered.records.per.partition", 50_000);
    config.put("enable.metrics.push", false);
    config.put("consumer.heartbeat.interval.ms", 200); // a thread that joins late is noticed soon
    config.put("consumer.max.poll.records", 10_000);
    config.put("consumer.receive.buffer.bytes", 1 << 20);
    config.put("producer.compression.type", "snappy");
    config.put("producer.batch.size", 256 << 10);
    config.put("producer.linger.ms", 100);
    config.put("producer.buffer.memory", 128 << 20);
    config.put("producer.send.buffer.bytes", 1 << 20);
    config.putAll(properties());
    return config;
  }
}
