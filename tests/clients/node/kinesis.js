// The AWS SDK for JavaScript v3, behind the command line that harness/sdks.py describes.
const { Buffer } = require("node:buffer");
const { readFileSync } = require("node:fs");
const {
  Kinesis,
  ResourceNotFoundException,
  waitUntilStreamExists,
} = require("@aws-sdk/client-kinesis");

const [endpoint, verb, target, ...rest] = process.argv.slice(2);
const client = new Kinesis({ endpoint });
const stream = target.startsWith("arn:") ? { StreamARN: target } : { StreamName: target };

const print = (...fields) => console.log(fields.join("\t"));

function entries() {
  return readFileSync(0, "utf8")
    .split("\n")
    .slice(0, -1)
    .map((line) => line.split("\t"))
    .map(([PartitionKey, hex]) => ({ PartitionKey, Data: Buffer.from(hex, "hex") }));
}

function show(records) {
  for (const { SequenceNumber, ApproximateArrivalTimestamp, PartitionKey, Data } of records) {
    const hex = Buffer.from(Data).toString("hex");
    print(SequenceNumber, ApproximateArrivalTimestamp.getTime(), PartitionKey, hex);
  }
}

const verbs = {
  async create(count) {
    await client.createStream({ ...stream, ShardCount: Number(count) });
    const { reason } = await waitUntilStreamExists({ client, maxWaitTime: 60 }, stream);
    print(reason.StreamDescription.StreamARN);
  },

  async shards() {
    for (const shard of (await client.listShards(stream)).Shards) print(shard.ShardId);
  },

  async put() {
    for (const entry of entries()) {
      const stored = await client.putRecord({ ...stream, ...entry });
      print(stored.ShardId, stored.SequenceNumber);
    }
  },

  async "put-batch"() {
    const reply = await client.putRecords({ ...stream, Records: entries() });
    for (const stored of reply.Records) print(stored.ShardId, stored.SequenceNumber);
  },

  async read(ShardId, millis) {
    const start = millis
      ? { ShardIteratorType: "AT_TIMESTAMP", Timestamp: new Date(Number(millis)) }
      : { ShardIteratorType: "TRIM_HORIZON" };
    let { ShardIterator } = await client.getShardIterator({ ...stream, ShardId, ...start });
    for (;;) {
      const page = await client.getRecords({ ShardIterator, StreamARN: stream.StreamARN });
      show(page.Records);
      if (page.MillisBehindLatest === 0) return;
      ShardIterator = page.NextShardIterator;
    }
  },

  async register(ConsumerName) {
    print((await client.registerStreamConsumer({ ...stream, ConsumerName })).Consumer.ConsumerARN);
  },

  async subscribe(ShardId, count, SequenceNumber) {
    let left = Number(count);
    const Type = SequenceNumber ? "AFTER_SEQUENCE_NUMBER" : "TRIM_HORIZON";
    const { EventStream } = await client.subscribeToShard({
      ConsumerARN: target,
      ShardId,
      StartingPosition: { Type, SequenceNumber },
    });
    for await (const { SubscribeToShardEvent: event } of EventStream) {
      show(event.Records);
      left -= event.Records.length;
      if (left <= 0) return print(event.ContinuationSequenceNumber);
    }
    throw new Error("the subscription ended early");
  },
};

verbs[verb](...rest)
  .catch((error) => {
    if (!(error instanceof ResourceNotFoundException)) throw error;
    print(`not found: ${error.message}`);
    process.exitCode = 3;
  })
  // An open subscription would keep the process alive.
  .then(() => process.exit());
