import com.fasterxml.jackson.core.JsonFactory;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.util.Arrays;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/**
 * The join in Kafka Streams, exactly once. Arguments: variant, servers, input, output, folder.
 *
 * <p>The input is one topic of keyed events; or two, with a comma between, whose records have no key.
 */
public class Streams {
    static final Duration TIMEOUT = Duration.ofDays(1);
    static final JsonFactory JSON = new JsonFactory();

    public static void main(String[] args) {
        var variant = args[0];
        var settings = new Properties();
        settings.put("application.id", args[3] + "-app");
        settings.put("bootstrap.servers", args[1]);
        settings.put("state.dir", args[4]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.ByteArraySerde.class);
        if (variant.equals("tuned")) {
            settings.put("producer.batch.size", 500_000);
            settings.put("consumer.max.poll.records", 5000);
            settings.put("consumer.max.partition.fetch.bytes", 4_000_000);
            settings.put("consumer.receive.buffer.bytes", -1);
            settings.put("producer.send.buffer.bytes", -1);
            settings.put("statestore.cache.max.bytes", 0);
            settings.put("commit.interval.ms", 500);
        }

        var builder = new StreamsBuilder();
        var inputs = args[2].split(",");
        KStream<String, byte[]> a, b, branches;
        if (inputs.length == 1) {
            branches = builder.<String, byte[]>stream(inputs[0]).mapValues(Streams::branch);
            a = b = branches;
        } else {
            a = builder.<String, byte[]>stream(inputs[0]).map((key, value) -> rekeyed('A', value));
            b = builder.<String, byte[]>stream(inputs[1]).map((key, value) -> rekeyed('B', value));
            branches = variant.equals("windowed") ? null : a.merge(b).repartition();
        }
        if (variant.equals("windowed")) {
            // A join repartitions by itself those of its sides whose keys have changed.
            a.filter((key, branch) -> branch[0] == 'A')
                .outerJoin(
                    b.filter((key, branch) -> branch[0] == 'B'),
                    (key, one, other) -> result(key, one, other, System.currentTimeMillis()),
                    JoinWindows.ofTimeDifferenceWithNoGrace(TIMEOUT))
                .to(args[3]);
        } else {
            // A hash map that never fills: the plain store in memory is a tree, and no faster than RocksDB.
            var store = variant.equals("tuned")
                ? Stores.lruMap("joins", 10_000_000) : Stores.persistentKeyValueStore("joins");
            builder.addStateStore(Stores.keyValueStoreBuilder(store, Serdes.String(), Serdes.ByteArray()));
            branches.process(Join::new, "joins").to(args[3]);
        }
        new KafkaStreams(builder.build(), settings).start();
    }

    /** A stored value is a time, and then the first branch; with no branch, the join has ended. */
    static class Join implements Processor<String, byte[], String, byte[]> {
        ProcessorContext<String, byte[]> context;
        KeyValueStore<String, byte[]> joins;

        @Override
        public void init(ProcessorContext<String, byte[]> context) {
            this.context = context;
            joins = context.getStateStore("joins");
            // A rare scan, because an index of deadlines would cost two more writes a join.
            context.schedule(Duration.ofMinutes(10), PunctuationType.WALL_CLOCK_TIME, this::timeOut);
        }

        @Override
        public void process(Record<String, byte[]> event) {
            var branch = event.value();
            var stored = joins.get(event.key());
            if (stored == null) {
                joins.put(event.key(), stamped(event.timestamp(), branch));
            } else if (stored.length > 8 && stored[8] != branch[0]) {
                end(event.key(), stored, branch, event.timestamp());
            }
        }

        void timeOut(long now) {
            try (var all = joins.all()) {
                all.forEachRemaining(join -> {
                    if (ByteBuffer.wrap(join.value).getLong() + TIMEOUT.toMillis() > now) return;
                    if (join.value.length > 8) end(join.key, join.value, null, now);
                    else joins.delete(join.key);
                });
            }
        }

        void end(String key, byte[] stored, byte[] second, long at) {
            var first = Arrays.copyOfRange(stored, 8, stored.length);
            context.forward(new Record<>(key, result(key, first, second, at), at));
            joins.put(key, stamped(at, new byte[0]));
        }

        static byte[] stamped(long at, byte[] branch) {
            return ByteBuffer.allocate(8 + branch.length).putLong(at).put(branch).array();
        }
    }

    /** An event's one-letter nodeId, and then its payload as it came. */
    static byte[] branch(byte[] event) {
        try (var parser = JSON.createParser(event)) {
            int name = 0, start = 0, end = 0;
            parser.nextToken();
            for (String field; (field = parser.nextFieldName()) != null; ) {
                parser.nextToken();
                if (field.equals("nodeId")) name = parser.getText().charAt(0);
                if (field.equals("payload")) start = (int) parser.currentTokenLocation().getByteOffset();
                parser.skipChildren();
                if (field.equals("payload")) end = (int) parser.currentLocation().getByteOffset();
            }
            return ByteBuffer.allocate(1 + end - start).put((byte) name).put(event, start, end - start).array();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    /** A record of a user's topic under its execution's id. It is read only as far as that. */
    static KeyValue<String, byte[]> rekeyed(char name, byte[] value) {
        try (var parser = JSON.createParser(value)) {
            parser.nextToken();
            while (!parser.nextFieldName().equals("executionId")) {
                parser.nextToken();
                parser.skipChildren();
            }
            var branch = ByteBuffer.allocate(1 + value.length).put((byte) name).put(value);
            return KeyValue.pair(parser.nextTextValue(), branch.array());
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static byte[] result(String key, byte[] one, byte[] other, long at) {
        var out = new ByteArrayOutputStream(800);
        var outcome = one != null && other != null ? "merged" : "timed_out";
        write(out, "{\"mergeNodeId\":\"checkout\",\"executionId\":\"" + key + "\",\"outcome\":\"" + outcome
            + "\",\"completedAt\":\"" + Instant.ofEpochMilli(at) + "\",\"branches\":[");
        var comma = "";
        for (var branch : new byte[][] {one, other}) {
            if (branch == null) continue;
            write(out, comma + "{\"webhookId\":\"" + (char) branch[0] + "\",\"status\":\"success\",\"payload\":");
            out.write(branch, 1, branch.length - 1);
            out.write('}');
            comma = ",";
        }
        write(out, "]}");
        return out.toByteArray();
    }

    static void write(ByteArrayOutputStream out, String text) {
        out.writeBytes(text.getBytes(StandardCharsets.UTF_8));
    }
}
