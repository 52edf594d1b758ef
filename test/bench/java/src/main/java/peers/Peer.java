package peers;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * Runs one job after another in one JVM, so that the code which a warm-up compiled serves every timed
 * run. A line of tab-separated NAME=VALUE settings starts a job, and the next line stops it.
 */
public abstract class Peer {
  private final Map<String, String> settings = new HashMap<>();

  /** Starts moving source to NAME.out. It calls running, as often as it likes, once it can work. */
  protected abstract AutoCloseable start(String name, String source, Runnable running) throws Exception;

  public final void run() throws Exception {
    // The clients' threads would otherwise keep a failed peer alive.
    Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> fail(failure));
    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      settings.clear();
      for (String setting : line.split("\t")) {
        String[] parts = setting.split("=", 2);
        settings.put(parts[0], parts[1]);
      }
      try (var job = start(flag("name"), flag("source"), announcer(flag("name")))) {
        input.readLine();
      }
      System.gc(); // the next job does not pay for this one's state
      System.err.println("msg=job-ended");
    }
    Runtime.getRuntime().halt(0);
  }

  protected static void fail(Throwable failure) {
    failure.printStackTrace();
    Runtime.getRuntime().halt(1);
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
    String value = settings.get(name);
    if (value == null) {
      throw new IllegalArgumentException("the setting " + name + " is missing");
    }
    return value;
  }

  /** Returns the settings with a dot in their name, which are the framework's own. */
  protected final Map<String, String> properties() {
    var properties = new HashMap<>(settings);
    properties.keySet().removeIf(name -> !name.contains("."));
    properties.put("bootstrap.servers", flag("brokers"));
    return properties;
  }
}
