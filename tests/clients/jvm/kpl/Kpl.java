import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.URI;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import software.amazon.awssdk.auth.credentials.EnvironmentVariableCredentialsProvider;
import software.amazon.kinesis.producer.KinesisProducer;
import software.amazon.kinesis.producer.KinesisProducerConfiguration;
import software.amazon.kinesis.producer.UserRecordResult;

/**
 * Sends the lines of stdin, KEY and DATA, through KPL, and prints the shard that took each.
 *
 * <p>Arguments: KINESIS_URL CERTIFICATE STREAM.
 */
public final class Kpl {
    private Kpl() {}

    public static void main(String[] args) throws ExecutionException, InterruptedException {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var lines = input.lines().toList();
        var kinesis = URI.create(args[0]);
        var deadEnd = URI.create(System.getenv("AWS_ENDPOINT_URL"));
        var credentials = EnvironmentVariableCredentialsProvider.create();
        var producer = new KinesisProducer(new KinesisProducerConfiguration()
                .setRegion(System.getenv("AWS_REGION"))
                .setCredentialsProvider(credentials)
                .setMetricsCredentialsProvider(credentials)
                .setKinesisEndpoint(kinesis.getHost())
                .setKinesisPort(kinesis.getPort())
                .setCaCertFile(args[1])
                .setCloudwatchEndpoint(deadEnd.getHost())
                .setCloudwatchPort(deadEnd.getPort())
                .setStsEndpoint(deadEnd.getHost())
                .setStsPort(deadEnd.getPort())
                .setMetricsLevel("none")
                .setTempDirectory(System.getProperty("user.dir")));
        try {
            // KPL aggregates only once it has listed the shards, which its first record sets off.
            send(producer, args[2], lines.subList(0, 1));
            Thread.sleep(1000);
            send(producer, args[2], lines.subList(1, lines.size()));
        } finally {
            producer.destroy();
        }
    }

    private static void send(KinesisProducer producer, String stream, List<String> lines)
            throws ExecutionException, InterruptedException {
        var results = new ArrayList<Future<UserRecordResult>>();
        for (String line : lines) {
            String[] fields = line.split("\t");
            var data = ByteBuffer.wrap(fields[1].getBytes(StandardCharsets.UTF_8));
            results.add(producer.addUserRecord(stream, fields[0], data));
        }
        for (var result : results) {
            System.out.println(result.get().getShardId());
        }
    }
}
