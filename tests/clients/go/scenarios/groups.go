package main

import (
	"fmt"
	"sort"
	"sync/atomic"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func broadcast(s *stage) {
	p := s.open()
	everyone := consumer.WithConsumerModel(consumer.BroadCasting)
	one, other := s.listen(everyone), s.listen(everyone)
	s.send(p, "a", "b", "end")
	s.note("one member gets %s and the other %s", one.untilEnd(), other.untilEnd())
}

func rebalance(s *stage) {
	p := s.open()
	// A queue that changes hands may repeat earlier messages, so only this round's count.
	queuesRead := func(in inbox, round string, count int) (queues []int) {
		for seen := map[int]bool{}; len(queues) < count; {
			if got := in.next(); got.body == round && !seen[got.Queue.QueueId] {
				seen[got.Queue.QueueId] = true
				queues = append(queues, got.Queue.QueueId)
			}
		}
		sort.Ints(queues)
		return queues
	}
	sendRound := func(round string) {
		for queue := 0; queue < 4; queue++ {
			s.sendTo(p, queue, round)
		}
	}

	var members atomic.Int32
	first := s.listen(consumer.WithStrategy(func(group, member string, queues []*primitive.MessageQueue, ids []string) []*primitive.MessageQueue {
		members.Store(int32(len(ids)))
		return consumer.AllocateByAveragely(group, member, queues, ids)
	}))
	sendRound("alone")
	s.note("alone, the first member reads queues %v", queuesRead(first, "alone", 4))

	second := s.listen()
	await("the first to hear of the second", func() bool { return members.Load() == 2 })
	// This rebalances before it returns, so the first has let go.
	first.Resume()
	sendRound("shared")
	s.note("with a second, it reads %v and the second %v", queuesRead(first, "shared", 2), queuesRead(second, "shared", 2))

	check(first.Shutdown())
	sendRound("left")
	s.note("when it has left, the second reads %v", queuesRead(second, "left", 4))
}

// Both members want both queues, so only the broker's locks keep them apart.
func orderly(s *stage) {
	p := s.open()
	sendNumbers := func(from int) {
		for number := from; number < from+10; number++ {
			s.sendTo(p, number%2, fmt.Sprint(number))
		}
	}
	both := consumer.WithStrategy(func(_, _ string, queues []*primitive.MessageQueue, _ []string) []*primitive.MessageQueue {
		return queues
	})
	owner := s.listen(inOrder(both)...)
	sendNumbers(0)
	s.note("the owner reads %v", byQueue(owner.take(10)))

	rival := s.listen(inOrder(both)...)
	rival.Resume()
	sendNumbers(10)
	s.note("with a rival, the owner reads %v and the rival %d", byQueue(owner.take(10)), len(rival.deliveries))

	check(owner.Shutdown())
	sendNumbers(20)
	// The owner unlocks before it commits, so the rival may repeat some.
	var fresh []delivery
	for len(fresh) < 10 {
		if got := rival.next(); len(got.body) == 2 && got.body >= "20" {
			fresh = append(fresh, got)
		}
	}
	s.note("when it has left, the rival reads %v", byQueue(fresh))
}

// The client reads a queue only once it has renewed the lock, which by default is every 20 s.
func inOrder(more ...consumer.Option) []consumer.Option {
	return append(more, consumer.WithConsumerOrder(true), consumer.WithRebalanceLockInterval(time.Second))
}

func namespaces(s *stage) {
	var p rocketmq.Producer
	for _, namespace := range []string{"east", "west"} {
		p = s.open(producer.WithNamespace(namespace))
		s.send(p, "for "+namespace, "end")
		stored := namespace + "%" + s.topic
		s.note("%s holds %v", stored, byQueue(s.read(stored, 2))[0])
	}
	in := s.listen(consumer.WithNamespace("west"), consumer.WithMaxReconsumeTimes(1))
	s.note("a consumer in west gets %s", in.untilEnd())
	s.send(p, "poison")
	retry := in.take(2)[1]
	s.note("its retry %d comes from %s", retry.retries, retry.GetProperty("REAL_TOPIC"))
}
