import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.HexFormat;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BiFunction;
import software.amazon.awssdk.core.SdkBytes;
import software.amazon.awssdk.services.kinesis.KinesisAsyncClient;
import software.amazon.awssdk.services.kinesis.KinesisClient;
import software.amazon.awssdk.services.kinesis.model.*;
import software.amazon.awssdk.services.kinesis.model.Record;

/**
 * The AWS SDK for Java v2, behind the command line that harness/sdks.py describes. Its first
 * argument picks the client: sync or async. Both speak CBOR, and async does so over HTTP/2.
 */
public final class Sdk {
    private static final PrintStream OUT =
            new PrintStream(System.out, true, StandardCharsets.UTF_8);

    // One of each pair is null.
    private final KinesisClient sync;
    private final KinesisAsyncClient async;
    private final String name;
    private final String arn;

    private Sdk(boolean blocking, URI endpoint, String target) {
        sync = blocking ? KinesisClient.builder().endpointOverride(endpoint).build() : null;
        async = blocking ? null : KinesisAsyncClient.builder().endpointOverride(endpoint).build();
        arn = target.startsWith("arn:") ? target : null;
        name = arn == null ? target : null;
    }

    public static void main(String[] args) {
        var sdk = new Sdk(args[0].equals("sync"), URI.create(args[1]), args[3]);
        try {
            switch (args[2]) {
                case "create" -> sdk.create(Integer.parseInt(args[4]));
                case "shards" -> sdk.shards();
                case "put" -> sdk.put();
                case "put-batch" -> sdk.putBatch();
                case "read" -> sdk.read(args[4], args.length > 5 ? args[5] : null);
                case "register" -> sdk.register(args[4]);
                case "subscribe" -> sdk.subscribe(
                        args[4], Integer.parseInt(args[5]), args.length > 6 ? args[6] : null);
                default -> throw new IllegalArgumentException("unknown verb " + args[2]);
            }
        } catch (ResourceNotFoundException error) {
            OUT.println("not found: " + error.awsErrorDetails().errorMessage());
            System.exit(3);
        }
    }

    private void create(int count) {
        var request = CreateStreamRequest.builder().streamName(name).shardCount(count).build();
        call(request, KinesisClient::createStream, KinesisAsyncClient::createStream);
        var waited = call(
                DescribeStreamRequest.builder().streamName(name).build(),
                (client, describe) -> client.waiter().waitUntilStreamExists(describe),
                (client, describe) -> client.waiter().waitUntilStreamExists(describe));
        OUT.println(waited.matched().response().orElseThrow().streamDescription().streamARN());
    }

    private void shards() {
        var request = ListShardsRequest.builder().streamName(name).streamARN(arn).build();
        var listing = call(request, KinesisClient::listShards, KinesisAsyncClient::listShards);
        listing.shards().forEach(shard -> OUT.println(shard.shardId()));
    }

    private void put() {
        for (var entry : entries()) {
            var request = PutRecordRequest.builder().streamName(name).streamARN(arn)
                    .partitionKey(entry.partitionKey()).data(entry.data()).build();
            var stored = call(request, KinesisClient::putRecord, KinesisAsyncClient::putRecord);
            OUT.println(stored.shardId() + "\t" + stored.sequenceNumber());
        }
    }

    private void putBatch() {
        var request = PutRecordsRequest.builder().streamName(name).streamARN(arn)
                .records(entries()).build();
        var reply = call(request, KinesisClient::putRecords, KinesisAsyncClient::putRecords);
        reply.records().forEach(each -> OUT.println(each.shardId() + "\t" + each.sequenceNumber()));
    }

    private void read(String shard, String millis) {
        var start = GetShardIteratorRequest.builder().streamName(name).streamARN(arn).shardId(shard)
                .shardIteratorType(ShardIteratorType.TRIM_HORIZON);
        if (millis != null) {
            start.shardIteratorType(ShardIteratorType.AT_TIMESTAMP)
                    .timestamp(Instant.ofEpochMilli(Long.parseLong(millis)));
        }
        String iterator = call(
                start.build(),
                KinesisClient::getShardIterator,
                KinesisAsyncClient::getShardIterator).shardIterator();
        GetRecordsResponse page;
        do {
            var next = GetRecordsRequest.builder().shardIterator(iterator).streamARN(arn).build();
            page = call(next, KinesisClient::getRecords, KinesisAsyncClient::getRecords);
            show(page.records());
            iterator = page.nextShardIterator();
        } while (page.millisBehindLatest() != 0);
    }

    private void register(String consumer) {
        var request = RegisterStreamConsumerRequest.builder().streamARN(arn).consumerName(consumer);
        var reply = call(
                request.build(),
                KinesisClient::registerStreamConsumer,
                KinesisAsyncClient::registerStreamConsumer);
        OUT.println(reply.consumer().consumerARN());
    }

    private void subscribe(String shard, int count, String after) {
        var type = after == null
                ? ShardIteratorType.TRIM_HORIZON : ShardIteratorType.AFTER_SEQUENCE_NUMBER;
        var request = SubscribeToShardRequest.builder().consumerARN(arn).shardId(shard)
                .startingPosition(start -> start.type(type).sequenceNumber(after)).build();
        var left = new AtomicInteger(count);
        var handler = SubscribeToShardResponseHandler.builder().subscriber(member -> {
            var event = (SubscribeToShardEvent) member;
            show(event.records());
            if (left.addAndGet(-event.records().size()) <= 0) {
                OUT.println(event.continuationSequenceNumber());
                System.exit(0);
            }
        });
        async.subscribeToShard(request, handler.build()).join();
        throw new IllegalStateException("the subscription ended early");
    }

    private <Q, R> R call(
            Q request,
            BiFunction<KinesisClient, Q, R> blocking,
            BiFunction<KinesisAsyncClient, Q, CompletableFuture<R>> future) {
        try {
            return sync != null
                    ? blocking.apply(sync, request)
                    : future.apply(async, request).join();
        } catch (CompletionException error) {
            throw error.getCause() instanceof KinesisException cause ? cause : error;
        }
    }

    private static List<PutRecordsRequestEntry> entries() {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        return input.lines()
                .map(line -> line.split("\t", -1))
                .map(fields -> PutRecordsRequestEntry.builder().partitionKey(fields[0])
                        .data(SdkBytes.fromByteArray(HexFormat.of().parseHex(fields[1]))).build())
                .toList();
    }

    private static void show(List<Record> records) {
        for (var r : records) {
            OUT.printf(
                    "%s\t%d\t%s\t%s%n",
                    r.sequenceNumber(),
                    r.approximateArrivalTimestamp().toEpochMilli(),
                    r.partitionKey(),
                    HexFormat.of().formatHex(r.data().asByteArray()));
        }
    }
}
