package main

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"math/rand"
	"sort"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func sends(s *stage) {
	p, in := s.open(), s.listen()
	labelled := func(body string) *primitive.Message {
		message := s.message(body).WithTag("tag-" + body).WithKeys([]string{"key-" + body, "shared"})
		message.Flag = 7
		message.WithProperty("city", "杭州")
		return message
	}
	noteMessage := func(got delivery) {
		s.note("offset %d is %s, tag %s, keys %s, flag %d, city %s",
			got.QueueOffset, got.body, got.GetTags(), strings.TrimSpace(got.GetKeys()), got.Flag, got.GetProperty("city"))
	}
	noteSend := func(kind string, result *primitive.SendResult, count int) {
		var ids []string
		for _, got := range in.take(count) {
			ids = append(ids, got.OffsetMsgId)
			noteMessage(got)
		}
		s.note("%s has status %d at offset %d, with the offset ids that the consumer sees: %t",
			kind, result.Status, result.QueueOffset, result.OffsetMsgID == strings.Join(ids, ","))
	}

	noteSend("sync", must(p.SendSync(ctx, labelled("sync"))), 1)
	results := make(chan *primitive.SendResult, 2)
	check(p.SendAsync(ctx, func(_ context.Context, result *primitive.SendResult, _ error) { results <- result }, labelled("async")))
	noteSend("async", receive(results), 1)
	noteSend("a batch", must(p.SendSync(ctx, labelled("batch-1"), labelled("batch-2"), labelled("batch-3"))), 3)
	check(p.SendOneWay(ctx, labelled("one-way")))
	noteMessage(in.next())
}

func selectors(s *stage) {
	s.open()
	p := s.producer(producer.WithQueueSelector(producer.NewHashQueueSelector()))
	var answers []int
	for key := 0; key < 8; key++ {
		body := fmt.Sprint("key-", key)
		answers = append(answers, must(p.SendSync(ctx, s.message(body).WithShardingKey(body))).MessageQueue.QueueId)
	}
	s.note("keys 0 to 7 are answered with queues %v", answers)
	s.note("the queues hold %v", byQueue(s.read(s.topic, 8)))
}

func compression(s *stage) {
	body := strings.Repeat("订单 ", 10_000)
	s.send(s.open(), body)
	got := s.listen().next()
	s.note("%d bytes arrive whole: %t, stored in under a tenth of that: %t", len(body), got.body == body, int(got.StoreSize) < len(body)/10)
}

func large(s *stage) {
	const limit = 4 << 20
	noise := make([]byte, limit+1)
	rand.New(rand.NewSource(1)).Read(noise)
	s.note("4 MiB that compression makes larger is %s", outcome(s.open().SendSync(ctx, primitive.NewMessage(s.topic, noise[:limit]))))
	p := s.producer(producer.WithCompressMsgBodyOverHowmuch(math.MaxInt32))
	s.note("4 MiB and a byte is %s", outcome(p.SendSync(ctx, primitive.NewMessage(s.topic, noise))))
	must(p.SendSync(ctx, primitive.NewMessage(s.topic, noise[:limit])))
	got := s.listen().next()
	s.note("4 MiB arrives whole: %t, at offset %d", bytes.Equal(got.Body, noise[:limit]), got.QueueOffset)
}

func trace(s *stage) {
	config := &primitive.TraceConfig{Access: primitive.Local, NamesrvAddrs: s.nameServer, GroupName: s.topic}
	const topic = "RMQ_SYS_TRACE_TOPIC"
	s.open()
	s.listen(consumer.WithTrace(config))
	sent := must(s.producer(producer.WithTrace(config)).SendSync(ctx, s.message("traced")))
	in := s.listenTo(topic, all, consumer.WithGroupName(s.instance()))
	var steps []string
	for len(steps) < 3 {
		for _, record := range strings.Split(in.next().body, "\x02") {
			if step, _, _ := strings.Cut(record, "\x01"); strings.Contains(record, sent.MsgID) {
				steps = append(steps, step)
			}
		}
	}
	sort.Strings(steps)
	s.note("the trace topic has %s", list(steps))
}

func requestReply(s *stage) {
	replier, shared := s.open(), s.instance()
	requester := s.producer(producer.WithGroupName(s.topic+"-requester"), producer.WithInstanceName(shared))
	// A broker learns of the requester from a heartbeat. A consumer that shares the connection sends one at once.
	in := s.listen(consumer.WithInstance(shared))
	failures := make(chan error, 1)
	go func() {
		request := <-in.deliveries
		reply, err := consumer.CreateReplyMessage(request.MessageExt, nil)
		if err == nil {
			// CreateReplyMessage drops the body that it is given.
			reply.Body = []byte("pong for " + request.body)
			_, err = replier.SendSync(ctx, reply)
		}
		failures <- err
	}()
	reply := must(requester.Request(ctx, patience, s.message("ping")))
	check(receive(failures))
	s.note("%s comes back on %s", reply.Body, reply.Topic)
}
