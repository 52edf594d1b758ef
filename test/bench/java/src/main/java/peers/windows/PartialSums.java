package peers.windows;

import java.time.Duration;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;

/**
 * Sums each task's payments before the shuffle. A processor cannot act on a commit, so the sums are in a store, which
 * commits with the offsets.
 */
final class PartialSums extends ContextualProcessor<String, Long, String, Long> {
  static final String STORE = "partial-sums";

  private KeyValueStore<String, Long> sums;

  @Override
  public void init(ProcessorContext<String, Long> context) {
    super.init(context);
    sums = context.getStateStore(STORE);
    context.schedule(Duration.ofSeconds(1), PunctuationType.WALL_CLOCK_TIME, now -> flush());
  }

  @Override
  public void process(Record<String, Long> payment) {
    String key = (payment.timestamp() - payment.timestamp() % Main.WINDOW.toMillis()) + " " + payment.key();
    Long sum = sums.get(key);
    sums.put(key, sum == null ? payment.value() : sum + payment.value());
  }

  private void flush() {
    try (var all = sums.all()) {
      while (all.hasNext()) {
        var sum = all.next();
        int space = sum.key.indexOf(' ');
        context().forward(new Record<>(sum.key.substring(space + 1), sum.value, Long.parseLong(sum.key, 0, space, 10)));
        sums.delete(sum.key);
      }
    }
  }
}
