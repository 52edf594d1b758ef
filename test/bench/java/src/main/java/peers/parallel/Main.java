package peers.parallel;

import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import peers.Peer;

/**
 * Copies a topic keyed by order through a handler that waits, with Confluent's Parallel Consumer
 * in key order. It runs at least once, which is its faster mode.
 */
public final class Main extends Peer {
  private Main(String[] args) {
    super(args);
  }

  public static void main(String[] args) throws Exception {
    new Main(args).run();
  }

  @Override
  protected AutoCloseable start(String name, String source, Runnable running, Runnable delivered) {
    var consumer = new HashMap<String, Object>(properties());
    consumer.put("group.id", name);
    consumer.put("enable.auto.commit", false);
    consumer.put("auto.offset.reset", "earliest");
    consumer.put("max.poll.records", 2000);
    var producer = new HashMap<String, Object>(properties());
    producer.put("compression.type", "snappy");
    producer.put("batch.size", 256 << 10);
    producer.putIfAbsent("linger.ms", 0); // each worker waits for its own send

    var processor =
        ParallelStreamProcessor.createEosStreamProcessor(
            ParallelConsumerOptions.<String, byte[]>builder()
                .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
                .maxConcurrency(Integer.parseInt(flag("workers")))
                .messageBufferSize(20_000) // enough distinct keys from the start
                .consumer(new KafkaConsumer<>(consumer, new StringDeserializer(), new ByteArrayDeserializer()))
                .producer(new KafkaProducer<>(producer, new StringSerializer(), new ByteArraySerializer()))
                .build());
    long wait = Duration.ofMillis(Long.parseLong(flag("wait-ms"))).toNanos();
    String out = name + ".out";
    processor.subscribe(List.of(source));
    processor.pollAndProduce(
        context -> {
          running.run();
          long due = System.nanoTime() + wait;
          for (long left = wait; left > 0; left = due - System.nanoTime()) {
            LockSupport.parkNanos(left);
          }
          delivered.run();
          return new ProducerRecord<>(out, context.key(), context.value());
        });
    return processor;
  }
}
