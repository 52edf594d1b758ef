package peers.flink;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.file.Path;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.DeserializationSchema;
import org.apache.flink.api.common.serialization.SerializationSchema;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.sink.TransactionNamingStrategy;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import peers.Fields;
import peers.Peer;

/**
 * Rekey and sequence in Flink, exactly once, on a cluster inside this JVM. Events cross Kafka once. State
 * is on the heap, and checkpoints go to the local disk.
 */
public final class Main extends Peer {
  // Static, because Flink serializes a job's functions.
  private static volatile Runnable running;

  private final MiniCluster cluster;

  private Main() throws Exception {
    var config = Configuration.fromMap(Map.of("rest.bind-port", "0"));
    cluster =
        new MiniCluster(
            new MiniClusterConfiguration.Builder()
                .setConfiguration(config)
                .setCommonBindAddress("127.0.0.1")
                .setNumSlotsPerTaskManager(2 * Runtime.getRuntime().availableProcessors())
                .build());
    cluster.start();
  }

  public static void main(String[] args) throws Exception {
    new Main().run();
  }

  @Override
  protected AutoCloseable start(String name, String source, Runnable onRunning) throws Exception {
    running = onRunning;
    var config = Configuration.fromMap(properties());
    config.setString("restart-strategy.type", "none");
    config.setString("execution.checkpointing.mode", "EXACTLY_ONCE");
    config.setString("execution.checkpointing.dir", Path.of(flag("state-dir")).toUri().toString());
    var job = new StreamExecutionEnvironment(config);

    var events = job.fromSource(source(name, source), WatermarkStrategy.noWatermarks(), source);
    KeySelector<Event, String> byOrder = event -> event.key;
    // A single subtask has every key, so it can do without the shuffle and its serializing.
    boolean chained = job.getParallelism() == 1 && !Boolean.parseBoolean(flag("shuffle"));
    var keyed =
        chained
            ? DataStreamUtils.reinterpretAsKeyedStream(events, byOrder, Types.STRING)
            : events.keyBy(byOrder, Types.STRING);
    keyed.process(new Sequence(), Event.TYPE).sinkTo(sink(name));

    var id = cluster.submitJob(job.getStreamGraph().getJobGraph()).get().getJobID();
    var stopping = new AtomicBoolean();
    var ended =
        cluster
            .requestJobResult(id)
            .whenComplete(
                (result, failure) -> {
                  if (!stopping.get()) {
                    fail(failure != null ? failure : result.getSerializedThrowable().orElseThrow());
                  }
                });
    return () -> {
      stopping.set(true);
      cluster.cancelJob(id).get();
      ended.get();
    };
  }

  private KafkaSource<Event> source(String name, String topic) {
    return KafkaSource.<Event>builder()
        .setProperties(clientProperties("consumer."))
        .setProperty("isolation.level", "read_committed")
        .setGroupId(name)
        .setTopics(topic)
        .setStartingOffsets(OffsetsInitializer.earliest())
        .setValueOnlyDeserializer(new Reader(Boolean.parseBoolean(flag("live"))))
        .build();
  }

  private KafkaSink<Event> sink(String name) {
    KafkaRecordSerializationSchema<Event> writer =
        KafkaRecordSerializationSchema.<Event>builder()
            .setTopic(name + ".out")
            .setKeySerializationSchema(new OrderId())
            .setValueSerializationSchema(new Payload())
            .build();
    return KafkaSink.<Event>builder()
        .setKafkaProducerConfig(clientProperties("producer."))
        .setProperty("transaction.timeout.ms", "60000") // Flink's default is more than a broker allows
        .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
        .setTransactionalIdPrefix(name)
        .setTransactionNamingStrategy(TransactionNamingStrategy.valueOf(flag("transactions")))
        .setRecordSerializer(writer)
        .build();
  }

  private Properties clientProperties(String prefix) {
    var client = new Properties();
    client.put("bootstrap.servers", flag("brokers"));
    properties()
        .forEach(
            (name, value) -> {
              if (name.startsWith(prefix)) {
                client.put(name.substring(prefix.length()), value);
              }
            });
    return client;
  }

  private static final class OrderId implements SerializationSchema<Event> {
    @Override
    public byte[] serialize(Event event) {
      return event.key.substring(event.orderAt).getBytes(UTF_8);
    }
  }

  private static final class Payload implements SerializationSchema<Event> {
    @Override
    public byte[] serialize(Event event) {
      return event.payload;
    }
  }

  /** With a backlog the job runs from its first event. Live load is sent only once the job runs. */
  private record Reader(boolean live) implements DeserializationSchema<Event> {
    @Override
    public void open(InitializationContext context) {
      if (live) {
        running.run();
      }
    }

    @Override
    public Event deserialize(byte[] payload) {
      running.run();
      var fields = Fields.of(payload);
      var event = new Event();
      event.key = fields.tenant() + '/' + fields.order();
      event.orderAt = fields.tenant().length() + 1;
      event.version = fields.version();
      event.payload = payload;
      return event;
    }

    @Override
    public boolean isEndOfStream(Event event) {
      return false;
    }

    @Override
    public TypeInformation<Event> getProducedType() {
      return Event.TYPE;
    }
  }
}
