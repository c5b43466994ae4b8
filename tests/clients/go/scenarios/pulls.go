package main

import (
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

var pullStatuses = map[primitive.PullStatus]string{
	primitive.PullFound: "found", primitive.PullNoNewMsg: "nothing new",
	primitive.PullNoMsgMatched: "no match", primitive.PullOffsetIllegal: "an illegal offset",
}

func pull(s *stage) {
	p := s.open()
	for _, body := range []string{"a", "b", "c", "d"} {
		must(p.SendSync(ctx, s.message(body).WithTag(body)))
	}
	s.read(s.topic, 4)
	c := s.puller(s.topic, consumer.MessageSelector{Type: consumer.TAG, Expression: "a || c || late"})
	note := func(what string, offset int64) {
		result := must(c.PullFrom(ctx, s.queue(0), offset, 32))
		s.note("%s is %s %s, next %d, in %d to %d", what, pullStatuses[result.Status],
			list(bodies(result.GetMessageExts())), result.NextBeginOffset, result.MinOffset, result.MaxOffset)
	}
	note("two tags from 0", 0)
	note("from 4", 4)
	note("past the end", 99)
	must(p.SendSync(ctx, s.message("late").WithTag("late").WithDelayTimeLevel(1)))
	note("held at the end", 5)
}

func poll(s *stage) {
	p := s.open()
	s.send(p, "a", "b", "c")
	first := s.puller(s.topic, all)
	s.note("a subscriber polls %s", list(bodies(pollAndAck(first, 4, consumer.ConsumeSuccess))))
	check(first.PersistOffset(ctx, s.topic))
	check(first.Shutdown())
	// The client does not wait for a commit, and asks the broker for an offset only once.
	await("the commit", func() bool {
		onlooker := s.puller(s.topic, all, consumer.WithStrategy(consumer.AllocateByConfig(nil)))
		defer onlooker.Shutdown()
		return must(onlooker.CurrentOffset(s.queue(0))) == 4
	})
	s.send(p, "d")
	s.note("after its commit, the next polls %s", list(bodies(pollAndAck(s.puller(s.topic, all), 1, consumer.ConsumeSuccess))))
}

func pollAndAck(c rocketmq.PullConsumer, count int, result consumer.ConsumeResult) (messages []*primitive.MessageExt) {
	await("a poll", func() bool {
		if request, err := c.Poll(ctx, time.Second); err == nil {
			messages = append(messages, request.GetMsgList()...)
			c.ACK(ctx, request, result)
		}
		return len(messages) >= count
	})
	return messages
}

func bodies(messages []*primitive.MessageExt) (bodies []string) {
	for _, message := range messages {
		bodies = append(bodies, string(message.Body))
	}
	return bodies
}
