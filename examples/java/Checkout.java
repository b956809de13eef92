import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Reports both branches of one order, and prints its result. */
public class Checkout {
    public static void main(String[] args) throws Exception {
        Map<String, Object> producing = Map.of("bootstrap.servers", "localhost:9092");
        try (var producer = new KafkaProducer<>(producing, new StringSerializer(), new StringSerializer())) {
            for (var branch : List.of("payment", "inventory")) {
                var event = """
                    {"mergeNodeId": "checkout", "executionId": "order-23", "nodeId": "%s"}""".formatted(branch);
                producer.send(new ProducerRecord<>("fanin.events", "order-23", event)).get();
            }
        }

        Map<String, Object> consuming = Map.of(
            "bootstrap.servers", "localhost:9092",
            "group.id", "shipping-java",
            "auto.offset.reset", "earliest",
            "isolation.level", "read_committed");
        try (var consumer = new KafkaConsumer<>(consuming, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of("fanin.merged"));
            while (true) {
                for (var result : consumer.poll(Duration.ofSeconds(1))) {
                    if (result.key().equals("order-23")) {
                        System.out.println(result.value());
                        return;
                    }
                }
            }
        }
    }
}
