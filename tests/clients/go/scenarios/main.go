// Plays the Go client's scenarios all at once, against the name server in the first argument, and
// prints what they observe. It judges nothing, so two brokers can be compared.
package main

import (
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

var scenarios = []struct {
	name string
	play func(*stage)
}{
	{"broadcast", broadcast},
	{"compression", compression},
	{"delays", delays},
	{"large", large},
	{"namespaces", namespaces},
	{"orderly", orderly},
	{"poll", poll},
	{"pull", pull},
	{"rebalance", rebalance},
	{"request-reply", requestReply},
	{"retries", retries},
	{"retries-orderly", orderlyRetries},
	{"retries-poll", pollRetries},
	{"selectors", selectors},
	{"sends", sends},
	{"sql", sql},
	{"tags", tags},
	{"trace", trace},
	{"transactions", transactions},
	{"transactions-delayed", delayedTransactions},
}

func main() {
	nameServer := os.Args[1:2]
	routes := must(admin.NewAdmin(admin.WithResolver(primitive.NewPassthroughResolver(nameServer))))
	var reports []chan []string
	for _, scenario := range scenarios {
		report := make(chan []string, 1)
		reports = append(reports, report)
		go run(&stage{nameServer: nameServer, routes: routes, topic: "go-" + scenario.name}, scenario.play, report)
	}
	for at, report := range reports {
		for _, note := range <-report {
			fmt.Printf("%s: %s\n", scenarios[at].name, note)
		}
	}
}

func run(s *stage, play func(*stage), report chan<- []string) {
	start := time.Now()
	defer func() {
		if failure := recover(); failure != nil {
			s.note("failed with %v", failure)
			debug.PrintStack()
		}
		fmt.Fprintln(os.Stderr, s.topic, "took", time.Since(start).Round(time.Millisecond))
		report <- s.notes
	}()
	play(s)
}
