package main

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

const (
	patience = 90 * time.Second
	// The message that creates a topic, at offset 0 of queue 0. Readers leave it out.
	opener = "opener"
)

var ctx = context.Background()

// One scenario's topic, clients and notes. Every client has a connection of its own.
type stage struct {
	nameServer []string
	routes     admin.Admin
	topic      string
	notes      []string
	clients    int
}

func (s *stage) note(format string, arguments ...any) {
	s.notes = append(s.notes, fmt.Sprintf(format, arguments...))
}

func (s *stage) instance() string {
	s.clients++
	return fmt.Sprint(s.topic, "-", s.clients)
}

func (s *stage) message(body string) *primitive.Message {
	return primitive.NewMessage(s.topic, []byte(body))
}

func (s *stage) queue(id int) *primitive.MessageQueue {
	return &primitive.MessageQueue{Topic: s.topic, BrokerName: "broker-a", QueueId: id}
}

func (s *stage) producerOptions(more ...producer.Option) []producer.Option {
	return append([]producer.Option{
		producer.WithNameServer(s.nameServer), producer.WithGroupName(s.topic), producer.WithInstanceName(s.instance()),
		producer.WithQueueSelector(namedOrFirst{}),
	}, more...)
}

func (s *stage) producer(options ...producer.Option) rocketmq.Producer {
	p := must(rocketmq.NewProducer(s.producerOptions(options...)...))
	check(p.Start())
	return p
}

// Creates the topic. The client always asks for four queues.
func (s *stage) open(options ...producer.Option) rocketmq.Producer {
	p, first := s.producer(options...), s.message(opener)
	must(p.SendSync(ctx, first))
	// The client has put its namespace into the message's topic.
	s.awaitQueues(first.Topic)
	return p
}

// Chooses the queue that a message names, or else the first, so that order tells what was skipped.
type namedOrFirst struct{}

func (namedOrFirst) Select(message *primitive.Message, queues []*primitive.MessageQueue, _ string) *primitive.MessageQueue {
	if message.Queue != nil {
		return message.Queue
	}
	return queues[0]
}

func (s *stage) sendTo(p rocketmq.Producer, queue int, body string) {
	message := s.message(body)
	message.Queue = s.queue(queue)
	must(p.SendSync(ctx, message))
}

func (s *stage) send(p rocketmq.Producer, bodies ...string) {
	for _, body := range bodies {
		must(p.SendSync(ctx, s.message(body)))
	}
}

// Apache's name server hears of a new topic a moment later, and no consumer starts without a route.
func (s *stage) awaitQueues(topic string) {
	await("a route to "+topic, func() bool {
		queues, _ := s.routes.FetchPublishMessageQueues(ctx, topic)
		return len(queues) > 0
	})
}

func (s *stage) consumerOptions(more ...consumer.Option) []consumer.Option {
	return append([]consumer.Option{
		consumer.WithNameServer(s.nameServer), consumer.WithGroupName(s.topic), consumer.WithInstance(s.instance()),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset), consumer.WithConsumeGoroutineNums(1),
	}, more...)
}

func (s *stage) puller(topic string, selector consumer.MessageSelector, options ...consumer.Option) rocketmq.PullConsumer {
	c := must(rocketmq.NewPullConsumer(s.consumerOptions(options...)...))
	check(c.Subscribe(topic, selector))
	check(c.Start())
	return c
}

// The first messages of a topic, as a new group gets them.
func (s *stage) read(topic string, count int) []delivery {
	s.awaitQueues(topic)
	return s.listenTo(topic, all, consumer.WithGroupName(s.instance())).take(count)
}

func await(what string, condition func() bool) {
	for end := time.Now().Add(patience); !condition(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(end) {
			panic("gave up waiting for " + what)
		}
	}
}

func receive[T any](from <-chan T) T {
	select {
	case next := <-from:
		return next
	case <-time.After(patience):
		panic("nothing came")
	}
}

func outcome(_ any, err error) string {
	if err == nil {
		return "accepted"
	}
	if code := regexp.MustCompile(`CODE: (\d+)`).FindStringSubmatch(err.Error()); code != nil {
		return "refused with code " + code[1]
	}
	panic(err)
}

func list(items []string) string {
	return "[" + strings.Join(items, ", ") + "]"
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
