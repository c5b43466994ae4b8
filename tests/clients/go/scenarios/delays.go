package main

import (
	"fmt"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// The client has no setters for timers, but they are only properties.
func (s *stage) timed(body, property string, value int64) *primitive.Message {
	message := s.message(body)
	message.WithProperty(property, fmt.Sprint(value))
	return message
}

func after(ms int64) int64 {
	return time.Now().UnixMilli() + ms
}

func delays(s *stage) {
	p, in := s.open(), s.listen()
	// It is an hour, so it must not be among the arrivals.
	must(p.SendSync(ctx, s.message("level 18").WithDelayTimeLevel(18)))
	var names []string
	dueMs := map[string]int64{}
	send := func(due int64, message *primitive.Message) {
		name := string(message.Body)
		names, dueMs[name] = append(names, name), due
		must(p.SendSync(ctx, message))
	}
	send(after(2000), s.message("level 2").WithDelayTimeLevel(2))
	send(after(2000), s.timed("seconds", "TIMER_DELAY_SEC", 2))
	send(after(2345), s.timed("milliseconds", "TIMER_DELAY_MS", 2345))
	at := after(2789)
	send(at, s.timed("a time", "TIMER_DELIVER_MS", at))

	arrivals := map[string]delivery{}
	for _, got := range in.take(len(names)) {
		arrivals[got.body] = got
	}
	for _, name := range names {
		s.note("%s is not early: %t", name, arrivals[name].StoreTimestamp >= dueMs[name])
	}

	must(p.SendSync(ctx, s.message("delayed").WithDelayTimeLevel(2), s.message("plain")))
	s.note("a batch of a delayed and a plain message arrives as %v", byQueue(in.take(2))[0])
}
