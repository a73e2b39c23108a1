import java.io.BufferedReader;
import java.io.File;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.StringReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The Java client, behind the command line that harness/programs.py describes. */
public final class Client {
    private Client() {}

    public static void main(String[] args)
            throws ExecutionException, InterruptedException, IOException {
        var settings = new Properties();
        settings.load(new StringReader(System.getenv().getOrDefault("CLIENT_SETTINGS", "")));
        settings.put("bootstrap.servers", args[1]);
        String topic = args[2];
        switch (args[0]) {
            case "produce" -> produce(settings, topic);
            case "compress" -> {
                settings.put("compression.type", args[3]);
                settings.put("batch.size", 512 * 1024);
                settings.put("linger.ms", 10_000);
                produce(settings, topic);
            }
            case "consume" -> consume(settings, topic, args[3], Integer.parseInt(args[4]));
            case "follow" -> follow(settings, topic);
            case "count" -> count(settings, topic, Integer.parseInt(args[3]));
            default -> throw new IllegalArgumentException("unknown verb " + args[0]);
        }
    }

    private static void produce(Properties settings, String topic)
            throws ExecutionException, InterruptedException {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(settings, text, text)) {
            var sends = new ArrayList<Future<RecordMetadata>>();
            for (String line : input.lines().toList()) {
                String[] fields = line.split("\t");
                sends.add(producer.send(new ProducerRecord<>(topic, fields[0], fields[1])));
            }
            producer.flush();
            for (var send : sends) {
                send.get();
            }
        }
    }

    private static void count(Properties settings, String topic, int keys)
            throws ExecutionException, InterruptedException {
        // So that it would notice new partitions, and hash its keys anew.
        settings.put("metadata.max.age.ms", 500);
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(settings, text, text)) {
            for (int round = 0; !new File("stop").exists(); round++) {
                var sends = new ArrayList<Future<RecordMetadata>>();
                for (int key = 0; key < keys; key++) {
                    sends.add(producer.send(new ProducerRecord<>(topic, "key-" + key, "" + round)));
                }
                for (int key = 0; key < keys; key++) {
                    var at = sends.get(key).get();
                    System.out.printf(
                            "%d\t%d\tkey-%d\t%d%n", at.partition(), at.offset(), key, round);
                }
            }
        }
    }

    private static void consume(Properties settings, String topic, String group, int count) {
        settings.put("group.id", group);
        try (var consumer = consumer(settings)) {
            consumer.subscribe(List.of(topic));
            while (count > 0) {
                count -= printNext(consumer);
            }
            consumer.commitSync();
        }
    }

    private static void follow(Properties settings, String topic) {
        try (var consumer = consumer(settings)) {
            consumer.assign(List.of(new TopicPartition(topic, 0)));
            while (true) {
                printNext(consumer);
            }
        }
    }

    private static KafkaConsumer<String, String> consumer(Properties settings) {
        settings.put("auto.offset.reset", "earliest");
        return new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    }

    private static int printNext(KafkaConsumer<String, String> consumer) {
        var records = consumer.poll(Duration.ofSeconds(1));
        for (var r : records) {
            System.out.printf("%d\t%d\t%s\t%s%n", r.partition(), r.offset(), r.key(), r.value());
        }
        return records.count();
    }
}
