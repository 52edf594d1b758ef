package peers.flink;

import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;

/** A record between operators. As a POJO it gets Flink's own serializer, not Kryo. */
public final class Event {
  static final TypeInformation<Event> TYPE = Types.POJO(Event.class);

  /** The tenant and then the order id. */
  public String key;

  public int orderAt;
  public long version;
  public byte[] payload;
}
