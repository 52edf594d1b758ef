package peers.streams;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.processor.api.ContextualFixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyProcessorContext;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.state.KeyValueStore;

/**
 * The second hop: releases each order's next version, holds later ones and drops earlier ones. An
 * order's row has its last released and its highest seen version, so that an event in sequence
 * costs one get and one put. Each held event is a row of its own.
 */
final class Sequence extends ContextualFixedKeyProcessor<byte[], byte[], byte[]> {
  static final String STORE = "orders";

  private final int hashedRows;
  private KeyValueStore<Bytes, byte[]> store;

  /** Copies of rows that are in the store. Its record cache and its in-memory form are trees, and slower to read. */
  private Map<Bytes, byte[]> hashed;

  Sequence(int hashedRows) {
    this.hashedRows = hashedRows;
  }

  @Override
  public void init(FixedKeyProcessorContext<byte[], byte[]> context) {
    super.init(context);
    store = context.getStateStore(STORE);
    hashed = new HashMap<>(); // an aborted transaction leads here too
  }

  @Override
  public void process(FixedKeyRecord<byte[], byte[]> record) {
    var frame = ByteBuffer.wrap(record.value());
    long version = frame.getLong();
    int tenantField = Short.BYTES + frame.getShort();
    byte[] order =
        ByteBuffer.allocate(tenantField + record.key().length)
            .put(record.value(), Long.BYTES, tenantField)
            .put(record.key())
            .array();
    byte[] payload = Arrays.copyOfRange(record.value(), Long.BYTES + tenantField, frame.limit());

    Bytes key = row(order, 0);
    byte[] copy = hashed.get(key);
    byte[] stored = copy != null ? copy : store.get(key);
    long released = stored == null ? 0 : ByteBuffer.wrap(stored).getLong(0);
    long highest = stored == null ? 0 : ByteBuffer.wrap(stored).getLong(Long.BYTES);
    if (version <= released) {
      return;
    }
    highest = Math.max(highest, version);
    if (version > released + 1) {
      store.put(row(order, version), payload);
    } else {
      while (payload != null) {
        context().forward(record.withValue(payload));
        released++;
        payload = released < highest ? store.delete(row(order, released + 1)) : null;
      }
    }
    save(key, ByteBuffer.allocate(2 * Long.BYTES).putLong(released).putLong(highest).array());
  }

  private void save(Bytes key, byte[] row) {
    store.put(key, row);
    if (hashed.size() > hashedRows) {
      hashed.clear();
    }
    if (hashedRows > 0) {
      hashed.put(key, row);
    }
  }

  /** Returns the key of a held version, or of the order's own row for version 0. */
  private static Bytes row(byte[] order, long version) {
    return Bytes.wrap(ByteBuffer.allocate(order.length + Long.BYTES).put(order).putLong(version).array());
  }
}
