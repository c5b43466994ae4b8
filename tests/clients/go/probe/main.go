// The failover benchmark's Go clients, with default settings. tests/bench/failover/src/probe.rs gives the
// commands and events. Each has an instance name, or they would all share one connection.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

var numbers atomic.Int64

func main() {
	rlog.SetLogLevel("fatal")
	// The client takes a host name only behind this prefix.
	nameServer := []string{"http://" + os.Args[1]}
	rest, err := time.ParseDuration(os.Args[2] + "ms")
	check(err)
	fmt.Println("done Go", clientVersion())

	running := map[string]func() error{}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		words := strings.Fields(input.Text())
		name := words[1]
		switch words[0] {
		case "produce":
			running[name] = produce(nameServer, name, words[2], rest)
		case "consume":
			running[name] = consume(nameServer, name, words[2])
		case "stop":
			check(running[name]())
			delete(running, name)
		default:
			log.Fatal("unknown command ", words)
		}
		fmt.Println("done", name)
	}
}

func produce(nameServer []string, name, topic string, rest time.Duration) (stop func() error) {
	client, err := rocketmq.NewProducer(
		producer.WithNameServer(nameServer), producer.WithGroupName(name), producer.WithInstanceName(name))
	check(err)
	check(client.Start())
	send := func() {
		body := fmt.Sprint(numbers.Add(1))
		result, err := client.SendSync(context.Background(), primitive.NewMessage(topic, []byte(body)))
		if err == nil && result.Status == primitive.SendOK {
			emit("acked", name, body)
		} else {
			emit("failed", name, fmt.Sprintf("%q", err))
		}
	}
	send()
	stopping := make(chan struct{})
	go func() {
		for {
			select {
			case <-stopping:
				return
			case <-time.After(rest):
				send()
			}
		}
	}()
	return func() error {
		stopping <- struct{}{}
		return client.Shutdown()
	}
}

func consume(nameServer []string, name, topic string) (stop func() error) {
	client, err := rocketmq.NewPushConsumer(
		consumer.WithNameServer(nameServer), consumer.WithGroupName(name), consumer.WithInstance(name))
	check(err)
	listener := func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		for _, message := range messages {
			emit("received", name, fmt.Sprintf("%s %d", message.Body, message.Queue.QueueId))
		}
		return consumer.ConsumeSuccess, nil
	}
	check(client.Subscribe(topic, consumer.MessageSelector{}, listener))
	check(client.Start())
	return client.Shutdown
}

func clientVersion() string {
	build, _ := debug.ReadBuildInfo()
	for _, module := range build.Deps {
		if strings.Contains(module.Path, "rocketmq-client-go") {
			return module.Version
		}
	}
	return "of an unknown version"
}

func emit(event, name, detail string) {
	fmt.Println(event, name, time.Now().UnixMilli(), detail)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
