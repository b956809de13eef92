import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** A service that knows nothing of fanin: structured CloudEvents, compressed, in transactions. */
public class Reserve {
    public static void main(String[] args) {
        Map<String, Object> settings =
            Map.of("bootstrap.servers", args[0], "transactional.id", args[1], "compression.type", "snappy");
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            producer.initTransactions();
            for (var attempt : new String[] {"aborted", "committed"}) {
                producer.beginTransaction();
                for (int order = 0; order < 100; order++) {
                    var value = """
                        {"specversion":"1.0","type":"stock.reserved","subject":"%d","data":"%s"}""";
                    producer.send(new ProducerRecord<>(args[1], "sku-" + order % 13, value.formatted(order, attempt)));
                }
                producer.flush();
                if (attempt.equals("aborted")) producer.abortTransaction();
                else producer.commitTransaction();
            }
        }
    }
}
