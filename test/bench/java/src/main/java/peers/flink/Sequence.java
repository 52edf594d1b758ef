package peers.flink;

import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

/**
 * Releases each order's next version, holds later ones and drops earlier ones. An event in sequence
 * costs one read and one write of a number: the last released version, inverted while events are held.
 */
final class Sequence extends KeyedProcessFunction<String, Event, Event> {
  private transient ValueState<Long> progress;
  private transient MapState<Long, byte[]> held;

  @Override
  public void open(OpenContext context) {
    progress = getRuntimeContext().getState(new ValueStateDescriptor<>("progress", Long.class));
    held = getRuntimeContext().getMapState(new MapStateDescriptor<>("held", Long.class, byte[].class));
  }

  @Override
  public void processElement(Event event, Context context, Collector<Event> out) throws Exception {
    Long stored = progress.value();
    boolean holding = stored != null && stored < 0;
    long released = stored == null ? 0 : holding ? ~stored : stored;
    if (event.version <= released) {
      return;
    }
    if (event.version > released + 1) {
      held.put(event.version, event.payload);
      progress.update(~released);
      return;
    }
    out.collect(event);
    while (holding && held.contains(event.version + 1)) {
      event.version++;
      event.payload = held.get(event.version);
      held.remove(event.version);
      out.collect(event);
    }
    progress.update(holding && !held.isEmpty() ? ~event.version : event.version);
  }
}
