import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.TimeWindows;

/**
 * Joins orders to their customers' regions, and counts them by region and minute, exactly once.
 *
 * <p>Arguments: BOOTSTRAP APPLICATION STATE_FOLDER. The topics are named after the application.
 */
public final class Streams {
    private Streams() {}

    public static void main(String[] args) {
        String name = args[1];
        var builder = new StreamsBuilder();
        var regions = builder.<String, String>table(name + "-customers");
        builder.<String, String>stream(name + "-orders")
                .join(regions, (order, region) -> region)
                .groupBy((customer, region) -> region)
                .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofDays(30)))
                .count()
                .toStream()
                .map((key, count) -> KeyValue.pair(key.key() + "@" + key.window().start(), "" + count))
                .to(name + "-counts");

        var settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("application.id", name);
        settings.put("state.dir", args[2]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        // Every step of every count is written, so one that is lost or repeated shows.
        settings.put("statestore.cache.max.bytes", 0);
        settings.put("session.timeout.ms", 6000);
        settings.put("heartbeat.interval.ms", 500);
        settings.put("repartition.purge.interval.ms", 1000);
        var streams = new KafkaStreams(builder.build(), settings);
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }
}
