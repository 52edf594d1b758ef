package peers.windows;

import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.state.Stores;
import peers.Peer;

/** The job of examples/revenue in Kafka Streams, exactly once: one final result for each tenant and minute. */
public final class Main extends Peer {
  static final Duration WINDOW = Duration.ofMinutes(1);
  // Stream time follows the fastest partition, so the grace must cover the whole backlog or payments are dropped.
  private static final Duration GRACE = Duration.ofHours(1);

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
    var builder = new StreamsBuilder();
    KStream<String, Long> payments = builder.<byte[], byte[]>stream(source).process(() -> new Payments(running));
    if (Boolean.parseBoolean(flag("partial-sums"))) {
      var sums = Stores.inMemoryKeyValueStore(PartialSums.STORE);
      builder.addStateStore(Stores.keyValueStoreBuilder(sums, Serdes.String(), Serdes.Long()).withCachingEnabled());
      payments = payments.process(PartialSums::new, PartialSums.STORE);
    }
    var windows = Stores.inMemoryWindowStore("revenue", WINDOW.plus(GRACE), WINDOW, false);
    payments
        .groupByKey(Grouped.with(Serdes.String(), Serdes.Long()))
        .windowedBy(TimeWindows.ofSizeAndGrace(WINDOW, GRACE))
        .reduce(Long::sum, Materialized.as(windows))
        .suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()))
        .toStream()
        .map(
            (window, cents) ->
                KeyValue.pair(
                    window.key(),
                    "{\"key\":\"%s\",\"start\":\"%s\",\"value\":%d}".formatted(window.key(), window.window().startTime(), cents)))
        .to(name + ".out", Produced.with(Serdes.String(), Serdes.String()));
    return builder.build();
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
    return config;
  }
}
