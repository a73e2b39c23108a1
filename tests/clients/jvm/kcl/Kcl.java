import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.UUID;
import software.amazon.awssdk.services.cloudwatch.CloudWatchAsyncClient;
import software.amazon.awssdk.services.dynamodb.DynamoDbAsyncClient;
import software.amazon.awssdk.services.kinesis.KinesisAsyncClient;
import software.amazon.kinesis.common.ConfigsBuilder;
import software.amazon.kinesis.common.InitialPositionInStream;
import software.amazon.kinesis.common.InitialPositionInStreamExtended;
import software.amazon.kinesis.common.KinesisClientUtil;
import software.amazon.kinesis.coordinator.Scheduler;
import software.amazon.kinesis.exceptions.InvalidStateException;
import software.amazon.kinesis.exceptions.ShutdownException;
import software.amazon.kinesis.leases.LeaseManagementConfig;
import software.amazon.kinesis.lifecycle.events.*;
import software.amazon.kinesis.metrics.MetricsLevel;
import software.amazon.kinesis.metrics.NullMetricsFactory;
import software.amazon.kinesis.processor.ShardRecordProcessor;
import software.amazon.kinesis.processor.SingleStreamTracker;
import software.amazon.kinesis.retrieval.polling.PollingConfig;

/**
 * A KCL application that prints SHARD, SUB_SEQUENCE, KEY and DATA of each record until killed.
 *
 * <p>Arguments: KINESIS_URL DYNAMODB_URL STREAM TABLE polling|fan-out [LAST]... It checkpoints
 * after each batch. At a record whose data is one of LAST, it checkpoints and stops in that shard.
 */
public final class Kcl implements ShardRecordProcessor {
    private final List<String> last;
    private String shard;
    private boolean stopped;

    private Kcl(List<String> last) {
        this.last = last;
    }

    public static void main(String[] args) {
        String stream = args[2];
        var kinesis = KinesisClientUtil.createKinesisAsyncClient(
                KinesisAsyncClient.builder().endpointOverride(URI.create(args[0])));
        var dynamodb = DynamoDbAsyncClient.builder().endpointOverride(URI.create(args[1])).build();
        var deadEnd = URI.create(System.getenv("AWS_ENDPOINT_URL"));
        var cloudWatch = CloudWatchAsyncClient.builder().endpointOverride(deadEnd).build();
        var start = InitialPositionInStreamExtended.newInitialPosition(
                InitialPositionInStream.TRIM_HORIZON);
        var configs = new ConfigsBuilder(
                new SingleStreamTracker(stream, start),
                args[3],
                kinesis,
                dynamodb,
                cloudWatch,
                UUID.randomUUID().toString(),
                () -> new Kcl(List.of(args).subList(5, args.length)));

        var retrieval = configs.retrievalConfig();
        if (args[4].equals("polling")) {
            retrieval.retrievalSpecificConfig(
                    new PollingConfig(stream, kinesis).idleTimeBetweenReadsInMillis(200));
        }
        new Scheduler(
                configs.checkpointConfig(),
                configs.coordinatorConfig()
                        .parentShardPollIntervalMillis(200)
                        .shardConsumerDispatchPollIntervalMillis(100),
                leases(configs),
                configs.lifecycleConfig().taskBackoffTimeMillis(100),
                configs.metricsConfig()
                        .metricsLevel(MetricsLevel.NONE)
                        .metricsFactory(new NullMetricsFactory()),
                configs.processorConfig(),
                retrieval).run();
    }

    /** With the default intervals, the first record and each child shard take a minute. */
    private static LeaseManagementConfig leases(ConfigsBuilder configs) {
        var leases = configs.leaseManagementConfig()
                .shardSyncIntervalMillis(100)
                .failoverTimeMillis(2000)
                .dynamoDbLockBasedLeaderLeaseDurationInMillis(3000)
                .dynamoDbLockBasedLeaderHeartbeatPeriodInMillis(1000);
        leases.leaseAssignmentIntervalMillis(1000L);
        leases.workerUtilizationAwareAssignmentConfig()
                // Otherwise KCL asks the EC2 metadata service, whatever the environment says.
                .disableWorkerMetrics(true)
                .workerMetricsReporterFreqInMillis(1000);
        return leases;
    }

    @Override
    public void initialize(InitializationInput input) {
        shard = input.shardId();
    }

    @Override
    public void processRecords(ProcessRecordsInput input) {
        var records = input.records().iterator();
        while (!stopped && records.hasNext()) {
            var r = records.next();
            String data = StandardCharsets.UTF_8.decode(r.data()).toString();
            System.out.println(String.join(
                    "\t", shard, Long.toString(r.subSequenceNumber()), r.partitionKey(), data));
            stopped = last.contains(data);
            if (stopped || !records.hasNext()) {
                var checkpointer = input.checkpointer();
                save(() -> checkpointer.checkpoint(r.sequenceNumber(), r.subSequenceNumber()));
            }
        }
    }

    @Override
    public void shardEnded(ShardEndedInput input) {
        save(input.checkpointer()::checkpoint);
    }

    @Override
    public void leaseLost(LeaseLostInput input) {}

    @Override
    public void shutdownRequested(ShutdownRequestedInput input) {}

    private interface Checkpoint {
        void save() throws InvalidStateException, ShutdownException;
    }

    private static void save(Checkpoint checkpoint) {
        try {
            checkpoint.save();
        } catch (InvalidStateException | ShutdownException error) {
            throw new IllegalStateException(error);
        }
    }
}
