package peers;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.io.UncheckedIOException;

/** What sequencing needs of an event. */
public record Fields(String tenant, String order, long version) {
  private static final JsonFactory JSON = new JsonFactory();

  /** Builds no tree, and reads no further than the last of the three. */
  public static Fields of(byte[] payload) {
    String tenant = null;
    String order = null;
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
          case "tenant_id" -> tenant = parser.getText();
          case "order_id" -> order = parser.getText();
          case "version" -> version = parser.getLongValue();
          default -> parser.skipChildren();
        }
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return new Fields(tenant, order, version);
  }
}
