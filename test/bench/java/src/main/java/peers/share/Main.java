package peers.share;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import peers.Peer;

/**
 * Runs a handler that waits on a thread pool, from a KafkaShareConsumer with explicit acknowledgement.
 * That consumer refuses to poll before every record of the last poll is acknowledged.
 */
public final class Main extends Peer {
  public static void main(String[] args) throws Exception {
    new Main().run();
  }

  @Override
  protected AutoCloseable start(String name, String source, Runnable running) {
    configureGroup(name);
    int workers = Integer.parseInt(flag("workers"));
    long wait = Duration.ofMillis(Long.parseLong(flag("wait-ms"))).toNanos();
    var config = new HashMap<String, Object>(properties());
    config.put("group.id", name);
    config.put("share.acknowledgement.mode", "explicit");
    // Each poll fills the pool a whole number of times, so that no thread idles at its end.
    config.putIfAbsent("share.acquire.mode", "record_limit");
    config.putIfAbsent("max.poll.records", Math.max(1, 2000 / workers) * workers);

    var count = new LongAdder();
    var open = new AtomicBoolean(true);
    var poller =
        new Thread(
            () -> {
              var pool = flag("threads").equals("virtual") ? virtualThreads() : Executors.newFixedThreadPool(workers);
              try (var consumer = new KafkaShareConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
                consumer.subscribe(List.of(source));
                while (open.get()) {
                  var records = consumer.poll(Duration.ofMillis(100));
                  var done = new CountDownLatch(records.count());
                  for (int i = 0; i < records.count(); i++) {
                    running.run();
                    pool.execute(
                        () -> {
                          long due = System.nanoTime() + wait;
                          for (long left = wait; left > 0; left = due - System.nanoTime()) {
                            LockSupport.parkNanos(left);
                          }
                          count.increment();
                          done.countDown();
                        });
                  }
                  done.await();
                  // The next poll carries these, which saves a commit's round trip.
                  records.forEach(record -> consumer.acknowledge(record, AcknowledgeType.ACCEPT));
                }
              } catch (InterruptedException e) {
                throw new IllegalStateException(e);
              } finally {
                pool.shutdown();
              }
            });
    poller.start();
    return () -> {
      open.set(false);
      poller.join();
      System.err.println("handled=" + count);
    };
  }

  /** Looks the method up, so that the other peers still build on JDK 17. */
  private static ExecutorService virtualThreads() {
    try {
      return (ExecutorService) Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
    } catch (ReflectiveOperationException e) {
      throw new IllegalStateException("virtual threads need JDK 21 or later", e);
    }
  }

  /** Gives the group the settings that Orderly's worker gives its own. */
  private void configureGroup(String group) {
    var changes =
        List.of(
            new AlterConfigOp(new ConfigEntry("share.auto.offset.reset", "earliest"), AlterConfigOp.OpType.SET),
            new AlterConfigOp(new ConfigEntry("share.isolation.level", "read_committed"), AlterConfigOp.OpType.SET));
    try (var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", flag("brokers")))) {
      admin.incrementalAlterConfigs(Map.of(new ConfigResource(ConfigResource.Type.GROUP, group), changes)).all().get();
    } catch (Exception e) {
      throw new IllegalStateException(e);
    }
  }
}
