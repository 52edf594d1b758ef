package peers.streams;

import java.util.Map;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.rocksdb.BlockBasedTableConfig;
import org.rocksdb.Options;

/** Tunes the stores for point lookups, on top of the bloom filter that Streams gives each file. */
public final class RocksTuning implements RocksDBConfigSetter {
  @Override
  public void setConfig(String store, Options options, Map<String, Object> config) {
    var table = (BlockBasedTableConfig) options.tableFormatConfig();
    table.setCacheIndexAndFilterBlocks(false);
    options.setTableFormatConfig(table);
    // Every new order is a miss; a filter spares it the walk through the memtable.
    options.setMemtablePrefixBloomSizeRatio(0.02);
    options.setMemtableWholeKeyFiltering(true);
  }

  @Override
  public void close(String store, Options options) {}
}
