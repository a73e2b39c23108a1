// Command kinesis puts the AWS SDK for Go v2 behind the command line that harness/sdks.py
// describes.
package main

import (
	"bufio"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
)

var ctx = context.Background()

// A stream has either a name or an ARN.
type stream struct {
	client    *kinesis.Client
	name, arn *string
}

func main() {
	endpoint, verb, target, rest := os.Args[1], os.Args[2], os.Args[3], os.Args[4:]
	s := stream{client: kinesis.NewFromConfig(
		must(config.LoadDefaultConfig(ctx)),
		func(options *kinesis.Options) { options.BaseEndpoint = &endpoint },
	)}
	if strings.HasPrefix(target, "arn:") {
		s.arn = &target
	} else {
		s.name = &target
	}
	verbs := map[string]func([]string){
		"create":    s.create,
		"shards":    s.shards,
		"put":       s.put,
		"put-batch": s.putBatch,
		"read":      s.read,
		"register":  s.register,
		"subscribe": s.subscribe,
	}
	verbs[verb](rest)
}

func (s stream) create(args []string) {
	count := int32(must(strconv.Atoi(args[0])))
	must(s.client.CreateStream(ctx, &kinesis.CreateStreamInput{
		StreamName: s.name, ShardCount: &count,
	}))
	waiter := kinesis.NewStreamExistsWaiter(s.client)
	describe := kinesis.DescribeStreamInput{StreamName: s.name}
	found := must(waiter.WaitForOutput(ctx, &describe, time.Minute))
	fmt.Println(*found.StreamDescription.StreamARN)
}

func (s stream) shards([]string) {
	listing := must(s.client.ListShards(ctx, &kinesis.ListShardsInput{
		StreamName: s.name, StreamARN: s.arn,
	}))
	for _, shard := range listing.Shards {
		fmt.Println(*shard.ShardId)
	}
}

func (s stream) put([]string) {
	for _, entry := range readEntries() {
		stored := must(s.client.PutRecord(ctx, &kinesis.PutRecordInput{
			StreamName: s.name, StreamARN: s.arn, PartitionKey: entry.PartitionKey, Data: entry.Data,
		}))
		fmt.Printf("%s\t%s\n", *stored.ShardId, *stored.SequenceNumber)
	}
}

func (s stream) putBatch([]string) {
	reply := must(s.client.PutRecords(ctx, &kinesis.PutRecordsInput{
		StreamName: s.name, StreamARN: s.arn, Records: readEntries(),
	}))
	for _, stored := range reply.Records {
		fmt.Printf("%s\t%s\n", *stored.ShardId, *stored.SequenceNumber)
	}
}

func (s stream) read(args []string) {
	start := kinesis.GetShardIteratorInput{
		StreamName: s.name, StreamARN: s.arn, ShardId: &args[0],
		ShardIteratorType: types.ShardIteratorTypeTrimHorizon,
	}
	if len(args) > 1 {
		start.ShardIteratorType = types.ShardIteratorTypeAtTimestamp
		start.Timestamp = aws.Time(time.UnixMilli(must(strconv.ParseInt(args[1], 10, 64))))
	}
	iterator := must(s.client.GetShardIterator(ctx, &start)).ShardIterator
	for {
		page := must(s.client.GetRecords(ctx, &kinesis.GetRecordsInput{
			ShardIterator: iterator, StreamARN: s.arn,
		}))
		show(page.Records)
		if *page.MillisBehindLatest == 0 {
			return
		}
		iterator = page.NextShardIterator
	}
}

func (s stream) register(args []string) {
	reply := must(s.client.RegisterStreamConsumer(ctx, &kinesis.RegisterStreamConsumerInput{
		StreamARN: s.arn, ConsumerName: &args[0],
	}))
	fmt.Println(*reply.Consumer.ConsumerARN)
}

func (s stream) subscribe(args []string) {
	left := must(strconv.Atoi(args[1]))
	start := types.StartingPosition{Type: types.ShardIteratorTypeTrimHorizon}
	if len(args) > 2 {
		start.Type, start.SequenceNumber = types.ShardIteratorTypeAfterSequenceNumber, &args[2]
	}
	events := must(s.client.SubscribeToShard(ctx, &kinesis.SubscribeToShardInput{
		ConsumerARN: s.arn, ShardId: &args[0], StartingPosition: &start,
	})).GetStream()
	for member := range events.Events() {
		event := member.(*types.SubscribeToShardEventStreamMemberSubscribeToShardEvent).Value
		show(event.Records)
		if left -= len(event.Records); left <= 0 {
			fmt.Println(*event.ContinuationSequenceNumber)
			return
		}
	}
	log.Fatalf("the subscription ended early: %v", events.Err())
}

func readEntries() []types.PutRecordsRequestEntry {
	var entries []types.PutRecordsRequestEntry
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		key, data, _ := strings.Cut(lines.Text(), "\t")
		entries = append(entries, types.PutRecordsRequestEntry{
			PartitionKey: &key, Data: must(hex.DecodeString(data)),
		})
	}
	return must(entries, lines.Err())
}

func show(records []types.Record) {
	for _, r := range records {
		arrival := r.ApproximateArrivalTimestamp.UnixMilli()
		fmt.Printf("%s\t%d\t%s\t%x\n", *r.SequenceNumber, arrival, *r.PartitionKey, r.Data)
	}
}

func must[T any](value T, err error) T {
	if missing, ok := errors.AsType[*types.ResourceNotFoundException](err); ok {
		fmt.Println("not found:", missing.ErrorMessage())
		os.Exit(3)
	}
	if err != nil {
		log.Fatal(err)
	}
	return value
}
