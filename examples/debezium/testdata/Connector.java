import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Sends one table's changes to a topic, as Kafka Connect would. Its arguments are NAME=VALUE. It stores its offset for
 * only the first test.confirm records, so that a restart sends the others again. It ends with its standard input.
 */
public class Connector {
  static int sent;

  public static void main(String[] args) throws Exception {
    Properties settings = new Properties();
    for (String arg : args) {
      String[] pair = arg.split("=", 2);
      settings.put(pair[0], pair[1]);
    }
    String topic = settings.getProperty("test.topic");
    int confirm = Integer.parseInt(settings.getProperty("test.confirm"));
    var producer = new KafkaProducer<>(
        Map.<String, Object>of("bootstrap.servers", settings.getProperty("test.brokers"), "linger.ms", "0"),
        new StringSerializer(), new StringSerializer());
    DebeziumEngine<ChangeEvent<String, String>> engine = DebeziumEngine.create(Json.class).using(settings)
        .notifying((changes, committer) -> {
          for (var change : changes) {
            if (change.destination().endsWith(".orders")) {
              try {
                producer.send(new ProducerRecord<>(topic, change.key(), change.value())).get();
              } catch (java.util.concurrent.ExecutionException e) {
                throw new IllegalStateException(e);
              }
              sent++;
            }
            if (sent <= confirm) {
              committer.markProcessed(change);
            }
          }
          committer.markBatchFinished();
        })
        .using((success, message, error) -> {
          System.err.println(message);
          Runtime.getRuntime().halt(1);
        })
        .build();
    new Thread(engine).start();
    System.in.read();
    Runtime.getRuntime().halt(0);
  }
}
