package peers.streams;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.state.Stores;
import peers.Fields;
import peers.Peer;

/** Rekey and sequence in Kafka Streams, exactly once: source, repartition topic, output. */
public final class Main extends Peer {
  public static void main(String[] args) throws Exception {
    new Main().run();
  }

  @Override
  protected AutoCloseable start(String name, String source, Runnable running) {
    var streams = new KafkaStreams(topology(name, source, running), config(name));
    streams.setStateListener(
        (state, previous) -> {
          if (state == KafkaStreams.State.RUNNING) {
            running.run();
          } else if (state == KafkaStreams.State.ERROR) {
            fail(new IllegalStateException("Kafka Streams has stopped"));
          }
        });
    streams.start();
    return streams;
  }

  private Topology topology(String name, String source, Runnable running) {
    var supplier =
        switch (flag("store")) {
          case "memory" -> Stores.inMemoryKeyValueStore(Sequence.STORE);
          case "rocksdb" -> Stores.persistentKeyValueStore(Sequence.STORE);
          default -> throw new IllegalArgumentException("store is memory or rocksdb");
        };
    var store = Stores.keyValueStoreBuilder(supplier, Serdes.Bytes(), Serdes.ByteArray());
    int rows = Integer.parseInt(flag("hashed-rows"));
    var builder = new StreamsBuilder();
    builder.addStateStore(Boolean.parseBoolean(flag("record-cache")) ? store.withCachingEnabled() : store);
    builder
        .<byte[], byte[]>stream(source)
        .map(
            (key, payload) -> {
              running.run(); // stateless tasks start before the state is RUNNING
              return byOrder(payload);
            })
        .repartition()
        .processValues(() -> new Sequence(rows), Sequence.STORE)
        .to(name + ".out");
    return builder.build();
  }

  /** Returns the order id, and a frame of version, tenant length, tenant and payload. JSON is parsed only here. */
  private static KeyValue<byte[], byte[]> byOrder(byte[] payload) {
    var fields = Fields.of(payload);
    byte[] tenant = fields.tenant().getBytes(UTF_8);
    var frame = ByteBuffer.allocate(Long.BYTES + Short.BYTES + tenant.length + payload.length);
    frame.putLong(fields.version()).putShort((short) tenant.length).put(tenant).put(payload);
    return KeyValue.pair(fields.order().getBytes(UTF_8), frame.array());
  }

  /** The harness passes the tuning. */
  private Properties config(String name) {
    var config = new Properties();
    config.putAll(properties());
    config.put("application.id", name);
    config.put("state.dir", flag("state-dir"));
    config.put("processing.guarantee", "exactly_once_v2");
    config.put("default.key.serde", Serdes.ByteArraySerde.class);
    config.put("default.value.serde", Serdes.ByteArraySerde.class);
    config.put("rocksdb.config.setter", RocksTuning.class);
    return config;
  }
}
