package main

import (
	"context"
	"log"
	"sync/atomic"

	"github.com/IBM/sarama"
)

type ibm struct {
	target
	version string
}

func (i ibm) config() *sarama.Config {
	sarama.Logger = log.Default()
	config := sarama.NewConfig()
	if i.version != "" {
		config.Version = must(sarama.ParseKafkaVersion(i.version))
	}
	return config
}

func (i ibm) produce(pairs []pair) {
	config := i.config()
	// A SyncProducer refuses to start without this.
	config.Producer.Return.Successes = true
	producer := must(sarama.NewSyncProducer([]string{i.bootstrap}, config))
	var messages []*sarama.ProducerMessage
	for _, p := range pairs {
		messages = append(messages, &sarama.ProducerMessage{
			Topic: i.topic,
			Key:   sarama.ByteEncoder(p.key),
			Value: sarama.ByteEncoder(p.value),
		})
	}
	check(producer.SendMessages(messages))
	check(producer.Close())
}

func (i ibm) consume(group string, count int) {
	config := i.config()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	consumer := must(sarama.NewConsumerGroup([]string{i.bootstrap}, group, config))
	ctx, finish := context.WithCancel(context.Background())
	handler := &countdown{finish: finish}
	handler.left.Store(int64(count))
	for ctx.Err() == nil {
		check(consumer.Consume(ctx, []string{i.topic}, handler))
	}
	check(consumer.Close())
}

// countdown ends the group session, which commits what was marked, after a number of records.
type countdown struct {
	left   atomic.Int64
	finish context.CancelFunc
}

func (*countdown) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*countdown) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (c *countdown) ConsumeClaim(s sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		show(m.Partition, m.Offset, m.Key, m.Value)
		s.MarkMessage(m, "")
		if c.left.Add(-1) == 0 {
			c.finish()
		}
	}
	return nil
}
