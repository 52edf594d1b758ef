package peers.streams;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import org.apache.kafka.streams.KeyValue;

/** The first hop. It frames the fields ahead of the payload, so that JSON is parsed only once. */
final class Rekey {
  private static final JsonFactory JSON = new JsonFactory();

  private Rekey() {}

  /** Returns the order id, and a frame of version, tenant length, tenant and payload. */
  static KeyValue<byte[], byte[]> byOrder(byte[] payload) {
    byte[] tenant = null;
    byte[] order = null;
    long version = -1;
    try (JsonParser parser = JSON.createParser(payload)) {
      parser.nextToken();
      while (tenant == null || order == null || version < 0) {
        String field = parser.nextFieldName();
        if (field == null) {
          throw new IOException("an event lacks tenant_id, order_id or version");
        }
        parser.nextToken();
        switch (field) {
          case "tenant_id" -> tenant = parser.getText().getBytes(UTF_8);
          case "order_id" -> order = parser.getText().getBytes(UTF_8);
          case "version" -> version = parser.getLongValue();
          default -> parser.skipChildren();
        }
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    var frame = ByteBuffer.allocate(Long.BYTES + Short.BYTES + tenant.length + payload.length);
    frame.putLong(version).putShort((short) tenant.length).put(tenant).put(payload);
    return KeyValue.pair(order, frame.array());
  }
}
