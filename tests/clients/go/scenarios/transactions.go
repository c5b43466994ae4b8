package main

import (
	"fmt"
	"sort"
	"strings"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

var states = map[string]primitive.LocalTransactionState{
	"commit": primitive.CommitMessageState, "rollback": primitive.RollbackMessageState, "unknown": primitive.UnknowState,
}

// A body names what the local transaction returns, and then what a check does.
type decider struct{ checked chan string }

func (decider) ExecuteLocalTransaction(message *primitive.Message) primitive.LocalTransactionState {
	return states[strings.Fields(string(message.Body))[0]]
}

func (d decider) CheckLocalTransaction(message *primitive.MessageExt) primitive.LocalTransactionState {
	d.checked <- string(message.Body)
	return states[strings.Fields(string(message.Body))[1]]
}

// A broker learns whom to ask from a heartbeat. A consumer that shares the connection sends one at once.
func (s *stage) transactor() (rocketmq.TransactionProducer, inbox, <-chan string) {
	shared, d := s.instance(), decider{make(chan string, 100)}
	p := must(rocketmq.NewTransactionProducer(d, s.producerOptions(producer.WithInstanceName(shared))...))
	check(p.Start())
	return p, s.listen(consumer.WithInstance(shared)), d.checked
}

func transactions(s *stage) {
	plain := s.open(producer.WithGroupName(s.topic + "-plain"))
	p, in, checked := s.transactor()
	sends := map[string]int{}
	for at, body := range []string{"rollback commit", "unknown rollback", "unknown commit", "commit rollback"} {
		sends[must(p.SendMessageInTransaction(ctx, s.message(body))).MsgID] = at
	}
	committed := in.take(2)
	sort.Slice(committed, func(a, b int) bool { return committed[a].body < committed[b].body })
	for _, got := range committed {
		s.note("%s is send %d of group %s, and has a count of checks: %t",
			got.body, sends[got.MsgId], got.GetProperty("PGROUP"), got.GetProperty("TRANSACTION_CHECK_TIMES") != "")
	}
	asked := []string{receive(checked), receive(checked)}
	sort.Strings(asked)
	s.note("the broker asked about %s", list(asked))
	s.send(plain, "end")
	s.note("the others that arrive are %s", in.untilEnd())
}

func delayedTransactions(s *stage) {
	plain := s.open(producer.WithGroupName(s.topic + "-plain"))
	p, in, _ := s.transactor()
	dueMs := after(2000)
	for _, message := range []*primitive.Message{
		s.message("rollback rollback with a level").WithDelayTimeLevel(2),
		s.message("commit commit with a level").WithDelayTimeLevel(2),
		s.timed("commit commit with a timer", "TIMER_DELAY_MS", 2000),
	} {
		s.note("%s is %s", message.Body, outcome(p.SendMessageInTransaction(ctx, message)))
	}
	must(plain.SendSync(ctx, s.timed("end", "TIMER_DELAY_MS", 5000)))
	var arrivals []string
	for got := in.next(); got.body != "end"; got = in.next() {
		arrivals = append(arrivals, fmt.Sprintf("%s, not early: %t", got.body, got.StoreTimestamp >= dueMs))
	}
	sort.Strings(arrivals)
	s.note("before a later timer there arrives %s", list(arrivals))
}
