// KafkaJS, behind the command line that harness/programs.py describes.
const { readFileSync } = require("node:fs");
const { Kafka } = require("kafkajs");

// KafkaJS logs through the console, and stdout is for records.
console.log = console.info = console.error;

async function produce(kafka, topic) {
  const messages = readFileSync(0, "utf8")
    .trimEnd()
    .split("\n")
    .map((line) => line.split("\t"))
    .map(([key, value]) => ({ key, value }));
  const producer = kafka.producer();
  await producer.connect();
  await producer.send({ topic, messages });
  await producer.disconnect();
}

async function consume(kafka, topic, groupId, count) {
  let left = Number(count);
  const consumer = kafka.consumer({ groupId });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await new Promise((resolve, reject) => {
    const eachMessage = async ({ partition, message }) => {
      process.stdout.write(`${partition}\t${message.offset}\t${message.key}\t${message.value}\n`);
      left -= 1;
      if (left === 0) resolve();
    };
    consumer.run({ eachMessage }).catch(reject);
  });
  // Waits for the batch in hand, whose end commits it.
  await consumer.disconnect();
}

const [verb, bootstrap, ...rest] = process.argv.slice(2);
({ produce, consume })[verb](new Kafka({ brokers: [bootstrap] }), ...rest);
