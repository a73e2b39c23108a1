// Command client puts three Go libraries behind the command line that harness/programs.py
// describes. Its first argument picks one: franz-go, kafka-go, sarama or sarama@VERSION.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
)

type pair struct{ key, value []byte }

type library interface {
	produce(pairs []pair)
	consume(group string, count int)
}

type target struct{ bootstrap, topic string }

func main() {
	name, version, _ := strings.Cut(os.Args[1], "@")
	verb, at, rest := os.Args[2], target{os.Args[3], os.Args[4]}, os.Args[5:]
	lib := map[string]library{
		"franz-go": franz{at},
		"kafka-go": segmentio{at},
		"sarama":   ibm{at, version},
	}[name]
	switch verb {
	case "produce":
		lib.produce(readPairs())
	case "consume":
		lib.consume(rest[0], must(strconv.Atoi(rest[1])))
	case "compress":
		lib.(franz).compress(readPairs(), rest[0])
	case "follow":
		lib.(franz).follow()
	default:
		log.Fatalf("unknown verb %s", verb)
	}
}

func readPairs() []pair {
	var pairs []pair
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		key, value, _ := strings.Cut(lines.Text(), "\t")
		pairs = append(pairs, pair{[]byte(key), []byte(value)})
	}
	check(lines.Err())
	return pairs
}

func show(partition int32, offset int64, key, value []byte) {
	fmt.Printf("%d\t%d\t%s\t%s\n", partition, offset, key, value)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
