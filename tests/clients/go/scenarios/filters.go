package main

import (
	"fmt"

	"github.com/apache/rocketmq-client-go/v2/consumer"
)

func tags(s *stage) {
	p := s.open()
	in := s.listenTo(s.topic, consumer.MessageSelector{Type: consumer.TAG, Expression: "Aa || 已付"})
	// Aa and BB have the same hash.
	tags := []string{"BB", "Aa", "other", "已付"}
	for _, tag := range tags {
		must(p.SendSync(ctx, s.message(tag).WithTag(tag)))
	}
	s.send(p, "untagged")
	must(p.SendSync(ctx, s.message("end").WithTag("Aa")))
	s.note("of %s, Aa || 已付 gives %s", list(tags), in.untilEnd())
}

func sql(s *stage) {
	p := s.open()
	for amount := 0; amount < 6; amount++ {
		message := s.message(fmt.Sprint("m", amount)).WithTag([]string{"even", "odd"}[amount%2])
		message.WithProperty("amount", fmt.Sprint(amount))
		must(p.SendSync(ctx, message))
	}
	must(p.SendSync(ctx, s.message("end").WithTag("end")))
	const filter = "amount > 1 AND TAGS = 'odd'"
	selector := consumer.MessageSelector{Type: consumer.SQL92, Expression: "TAGS = 'end' OR (" + filter + ")"}
	s.note("%s gives a push consumer %s", filter, s.listenTo(s.topic, selector).untilEnd())
	result := must(s.puller(s.topic, selector, consumer.WithGroupName(s.instance())).PullFrom(ctx, s.queue(0), 0, 32))
	s.note("and a pull %s", list(bodies(result.GetMessageExts())))
}
