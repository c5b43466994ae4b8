package main

import (
	"context"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

var all = consumer.MessageSelector{}

// The client changes a message after its listener has returned, so the count is copied.
type delivery struct {
	*primitive.MessageExt
	body    string
	retries int32
	at      time.Time
}

func delivered(message *primitive.MessageExt) delivery {
	return delivery{message, string(message.Body), message.ReconsumeTimes, time.Now()}
}

// What a push consumer was given, in order. It fails every message whose body begins with "poison".
type inbox struct {
	rocketmq.PushConsumer
	deliveries chan delivery
}

// Starts a member of the group that has the topic's name.
func (s *stage) listen(options ...consumer.Option) inbox {
	return s.listenTo(s.topic, all, options...)
}

func (s *stage) listenTo(topic string, selector consumer.MessageSelector, options ...consumer.Option) inbox {
	in := inbox{must(rocketmq.NewPushConsumer(s.consumerOptions(options...)...)), make(chan delivery, 1000)}
	check(in.Subscribe(topic, selector, func(call context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		got := delivered(messages[0])
		if got.body != opener {
			in.deliveries <- got
		}
		if !strings.HasPrefix(got.body, "poison") || strings.HasPrefix(topic, "%DLQ%") {
			return consumer.ConsumeSuccess, nil
		}
		if orderly, ok := primitive.GetOrderlyCtx(call); ok {
			orderly.SuspendCurrentQueueTimeMillis = 100
			return consumer.SuspendCurrentQueueAMoment, nil
		}
		return consumer.ConsumeRetryLater, nil
	}))
	check(in.Start())
	return in
}

func (in inbox) next() delivery {
	return receive(in.deliveries)
}

func (in inbox) take(count int) (taken []delivery) {
	for len(taken) < count {
		taken = append(taken, in.next())
	}
	return taken
}

// The bodies that come before "end".
func (in inbox) untilEnd() string {
	var bodies []string
	for next := in.next(); next.body != "end"; next = in.next() {
		bodies = append(bodies, next.body)
	}
	return list(bodies)
}

func byQueue(deliveries []delivery) map[int][]string {
	bodies := map[int][]string{}
	for _, got := range deliveries {
		bodies[got.Queue.QueueId] = append(bodies[got.Queue.QueueId], got.body)
	}
	return bodies
}
