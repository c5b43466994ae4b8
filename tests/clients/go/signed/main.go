// Sends a delayed message as a user, fails it once, and ends when its retry has come.
// Arguments: the name server, the access key, the secret key, the topic and the group.
package main

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

func main() {
	rlog.SetLogLevel("fatal")
	nameServer, topic, group := []string{"http://" + os.Args[1]}, os.Args[4], os.Args[5]
	user := primitive.Credentials{AccessKey: os.Args[2], SecretKey: os.Args[3], SecurityToken: "unsigned"}

	sender, err := rocketmq.NewProducer(
		producer.WithNameServer(nameServer), producer.WithCredentials(user), producer.WithSendMsgTimeout(30*time.Second))
	check(err)
	check(sender.Start())
	_, err = sender.SendSync(context.Background(), primitive.NewMessage(topic, []byte("go")).WithDelayTimeLevel(1))
	check(err)

	reader, err := rocketmq.NewPushConsumer(
		consumer.WithNameServer(nameServer), consumer.WithCredentials(user), consumer.WithGroupName(group),
		consumer.WithInstance(group), consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset))
	check(err)
	listener := func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		if messages[0].ReconsumeTimes > 0 {
			os.Exit(0)
		}
		return consumer.ConsumeRetryLater, nil
	}
	check(reader.Subscribe(topic, consumer.MessageSelector{}, listener))
	check(reader.Start())
	time.Sleep(2 * time.Minute)
	log.Fatal("the retry did not come")
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
