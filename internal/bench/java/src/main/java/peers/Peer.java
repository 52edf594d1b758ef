package peers;

import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CountDownLatch;

/** Runs a peer twice in one JVM: on an input that only warms it, then on the one that is timed. */
public abstract class Peer {
  private final Map<String, String> flags = new HashMap<>();

  protected Peer(String[] args) {
    for (int i = 0; i < args.length; i += 2) {
      flags.put(args[i].substring("--".length()), args[i + 1]);
    }
  }

  /**
   * Starts moving source to NAME.out. It calls running once it has joined its group, and delivered
   * for each event that it writes there.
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
    try (var ignored = start(name + "-warm", flag("warm-source"), () -> {}, warm::countDown)) {
      warm.await();
    }
    // A spent latch costs one read, and keeps the code compiled for the warm-up valid.
    start(name, flag("source"), () -> System.err.println("msg=running group=" + name), warm::countDown);
    Thread.currentThread().join();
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
