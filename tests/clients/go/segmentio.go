package main

import (
	"context"

	"github.com/segmentio/kafka-go"
)

type segmentio struct{ target }

func (s segmentio) produce(pairs []pair) {
	writer := kafka.Writer{Addr: kafka.TCP(s.bootstrap), Topic: s.topic}
	var messages []kafka.Message
	for _, p := range pairs {
		messages = append(messages, kafka.Message{Key: p.key, Value: p.value})
	}
	check(writer.WriteMessages(context.Background(), messages...))
	check(writer.Close())
}

func (s segmentio) consume(group string, count int) {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: []string{s.bootstrap},
		Topic:   s.topic,
		GroupID: group,
	})
	for range count {
		// ReadMessage commits each message before it returns.
		m := must(reader.ReadMessage(context.Background()))
		show(int32(m.Partition), m.Offset, m.Key, m.Value)
	}
	check(reader.Close())
}
