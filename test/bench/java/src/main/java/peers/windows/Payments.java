package peers.windows;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.io.UncheckedIOException;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.Record;

/** Turns a payment or a refund into its tenant and cents, at the time of its source record. */
final class Payments extends ContextualProcessor<byte[], byte[], String, Long> {
  private static final JsonFactory JSON = new JsonFactory();

  private final Runnable running;

  Payments(Runnable running) {
    this.running = running;
  }

  @Override
  public void process(Record<byte[], byte[]> event) {
    running.run(); // stateless tasks start before the state is RUNNING
    Long cents = cents(event.value());
    if (cents == null) {
      return;
    }
    String tenant = new String(event.headers().lastHeader("orderly.tenant").value(), UTF_8);
    String origin = new String(event.headers().lastHeader("orderly.origin").value(), UTF_8);
    context().forward(new Record<>(tenant, cents, Long.parseLong(origin, origin.lastIndexOf('@') + 1, origin.length(), 10)));
  }

  /** Returns null for any other event. It builds no tree, and reads no further than it must. */
  private static Long cents(byte[] payload) {
    int sign = 0;
    Long cents = null;
    try (JsonParser parser = JSON.createParser(payload)) {
      parser.nextToken();
      for (String field = parser.nextFieldName(); field != null; field = parser.nextFieldName()) {
        parser.nextToken();
        if (field.equals("type")) {
          String type = parser.getText();
          sign = type.equals("paid") ? 1 : type.equals("refunded") ? -1 : 0;
          if (sign == 0) {
            return null;
          }
        } else if (field.equals("data")) {
          for (String inner = parser.nextFieldName(); inner != null; inner = parser.nextFieldName()) {
            parser.nextToken();
            if (inner.equals("cents")) {
              cents = parser.getLongValue();
              if (sign != 0) {
                return sign * cents;
              }
            }
            parser.skipChildren();
          }
        } else {
          parser.skipChildren();
        }
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return sign == 0 || cents == null ? null : sign * cents;
  }
}
