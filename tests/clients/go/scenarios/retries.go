package main

import (
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// Less than the client's shortest period, which is the 20 s between its rebalances.
const onTime = 15 * time.Second

// Every retry's level is 1 s.
func retries(s *stage) {
	p, in := s.open(), s.listen(consumer.WithMaxReconsumeTimes(2))
	sent := must(p.SendSync(ctx, s.message("poison")))
	tries := in.take(3)
	for at, again := range tries[1:] {
		s.note("retry %d is on %s at level %d, with the same id: %t, not early: %t", again.retries, again.Topic,
			must(strconv.Atoi(again.GetProperty("DELAY"))), again.MsgId == sent.MsgID, again.at.UnixMilli() >= tries[at].at.UnixMilli()+1000)
	}
	// On Apache it depends on which of the client's periodic tasks finds the route.
	if os.Getenv("BROKER") != "apache" {
		s.note("the new group's first retry is on time: %t", tries[1].at.Sub(tries[0].at) < onTime)
	}
	s.noteDeadLetter(sent)
	s.send(p, "end")
	s.note("after the third try the listener got only %s", in.untilEnd())
}

func orderlyRetries(s *stage) {
	p := s.open()
	sent := must(p.SendSync(ctx, s.message("poison")))
	s.send(p, "next")
	var tries []string
	for _, got := range s.listen(inOrder(consumer.WithMaxReconsumeTimes(2))...).take(5) {
		tries = append(tries, fmt.Sprint(got.body, " ", got.retries))
	}
	s.note("the listener gets %s", list(tries))
	s.noteDeadLetter(sent)
}

func pollRetries(s *stage) {
	p := s.open()
	c := s.puller(s.topic, all, consumer.WithMaxReconsumeTimes(1))
	pollAndAck(c, 1, consumer.ConsumeSuccess)
	sent := must(p.SendSync(ctx, s.message("poison")))
	again := pollAndAck(c, 2, consumer.ConsumeRetryLater)[1]
	s.note("retry %d is on %s at level %d", again.ReconsumeTimes, again.Topic, must(strconv.Atoi(again.GetProperty("DELAY"))))
	s.noteDeadLetter(sent)
}

func (s *stage) noteDeadLetter(sent *primitive.SendResult) {
	dead := s.read("%DLQ%"+s.topic, 1)[0]
	s.note("%s is a dead letter from %s with %d retries, the same id: %t, and the offset id as its origin: %t",
		dead.body, dead.GetProperty("RETRY_TOPIC"), dead.retries, dead.MsgId == sent.MsgID,
		dead.GetProperty("ORIGIN_MESSAGE_ID") == sent.OffsetMsgID)
}
