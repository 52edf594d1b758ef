package peers;

import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicBoolean;

/** Runs a peer twice in one JVM: on an input that only warms it, then on the one that is timed. */
public abstract class Peer {
  private final Map<String, String> flags = new HashMap<>();

  protected Peer(String[] args) {
    for (int i = 0; i < args.length; i += 2) {
      flags.put(args[i].substring("--".length()), args[i + 1]);
    }
  }

  /**
   * Starts moving source to NAME.out. It calls running, as often as it likes, from when it has joined
   * its group or read an event, and delivered for each event that it writes.
   */
  protected abstract AutoCloseable start(String name, String source, Runnable running, Runnable delivered);

  public final void run() throws Exception {
    // The clients' threads would otherwise keep a failed peer alive.
    Thread.setDefaultUncaughtExceptionHandler(
        (thread, failure) -> {
          failure.printStackTrace();
          Runtime.getRuntime().halt(1);
        });
    String name = flag("name");
    var warm = new CountDownLatch(Integer.parseInt(flag("warm-events")));
    // At a short commit interval the warm-up's backlog would take minutes.
    var given = Map.copyOf(flags);
    flags.remove("commit.interval.ms");
    Runnable delivered = warm::countDown;
    try (var ignored = start(name + "-warm", flag("warm-source"), announcer(name + "-warm"), delivered)) {
      warm.await();
    }
    flags.putAll(given);
    // Callbacks of the same classes keep the compiled code valid; a spent latch costs one read.
    start(name, flag("source"), announcer(name), delivered);
    Thread.currentThread().join();
  }

  private static Runnable announcer(String group) {
    var announced = new AtomicBoolean();
    return () -> {
      if (!announced.get() && !announced.getAndSet(true)) {
        System.err.println("msg=running group=" + group);
      }
    };
  }

  protected final String flag(String name) {
    String value = flags.get(name);
    if (value == null) {
      throw new IllegalArgumentException("--" + name + " is missing");
    }
    return value;
  }

  /** Returns the flags with a dot in their name, which are Kafka properties. */
  protected final Map<String, String> properties() {
    var properties = new HashMap<>(flags);
    properties.keySet().removeIf(name -> !name.contains("."));
    properties.put("bootstrap.servers", flag("brokers"));
    return properties;
  }
}
