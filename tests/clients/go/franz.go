package main

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type franz struct{ target }

func (f franz) connect(options ...kgo.Opt) *kgo.Client {
	logger := kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil)
	options = append(options, kgo.SeedBrokers(f.bootstrap), kgo.WithLogger(logger))
	return must(kgo.NewClient(options...))
}

func (f franz) produce(pairs []pair) { f.send(pairs) }

func (f franz) compress(pairs []pair, codec string) {
	codecs := map[string]kgo.CompressionCodec{
		"gzip":   kgo.GzipCompression(),
		"snappy": kgo.SnappyCompression(),
		"lz4":    kgo.Lz4Compression(),
		"zstd":   kgo.ZstdCompression(),
	}
	f.send(pairs, kgo.ProducerBatchCompression(codecs[codec]), kgo.ProducerLinger(time.Second/2))
}

func (f franz) send(pairs []pair, options ...kgo.Opt) {
	client := f.connect(options...)
	defer client.Close()
	var records []*kgo.Record
	for _, p := range pairs {
		records = append(records, &kgo.Record{Topic: f.topic, Key: p.key, Value: p.value})
	}
	check(client.ProduceSync(context.Background(), records...).FirstErr())
}

func (f franz) consume(group string, count int) {
	client := f.connect(kgo.ConsumerGroup(group), kgo.ConsumeTopics(f.topic))
	defer client.Close()
	for count > 0 {
		fetches := client.PollFetches(context.Background())
		check(fetches.Err())
		count -= showAll(fetches)
	}
	check(client.CommitUncommittedOffsets(context.Background()))
}

func (f franz) follow() {
	client := f.connect(kgo.ConsumeTopics(f.topic))
	for {
		fetches := client.PollFetches(context.Background())
		fetches.EachError(func(_ string, _ int32, err error) { log.Print(err) })
		showAll(fetches)
	}
}

func showAll(fetches kgo.Fetches) int {
	fetches.EachRecord(func(r *kgo.Record) { show(r.Partition, r.Offset, r.Key, r.Value) })
	return fetches.NumRecords()
}
