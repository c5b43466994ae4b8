// Lets a test drive the stock Go SDK for gRPC. tests/clients/src/sdk.rs describes the commands.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"time"

	sdk "github.com/apache/rocketmq-clients/golang/v5"
	"github.com/apache/rocketmq-clients/golang/v5/credentials"
	wire "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
)

type command struct {
	Do, Topic, Body, Group, Tag, Transaction, Filter, Handle string
	Keys                                                     []string
	Properties                                               map[string]string
	DueMs, InvisibleMs, Ms                                   int64
	Count, Ref                                               int32
	Sql                                                      bool
}

type held struct {
	consumer sdk.SimpleConsumer
	view     *sdk.MessageView
}

type object = map[string]any

var (
	ctx       = context.Background()
	producers = map[string]sdk.Producer{}
	simple    = map[string]sdk.SimpleConsumer{}
	pushing   = map[string]sdk.PushConsumer{}
	views     []held
)

func emit(kind string, value any) {
	line, _ := json.Marshal(object{kind: value})
	fmt.Println(string(line))
}

// TLS is on, as it is by default.
func config(group string) *sdk.Config {
	keys := credentials.SessionCredentials{AccessKey: os.Getenv("ACCESS_KEY"), AccessSecret: os.Getenv("SECRET_KEY")}
	return &sdk.Config{Endpoint: os.Args[1], NameSpace: os.Getenv("NAMESPACE"), ConsumerGroup: group, Credentials: &keys}
}

func started[T interface{ Start() error }](all map[string]T, name string, create func() (T, error)) (client T, err error) {
	client, known := all[name]
	if !known {
		if client, err = create(); err == nil {
			err = client.Start()
		}
		if err == nil {
			all[name] = client
		}
	}
	return client, err
}

func producer(topic string) (sdk.Producer, error) {
	checker := sdk.TransactionChecker{Check: func(view *sdk.MessageView) sdk.TransactionResolution {
		if bytes.HasPrefix(view.GetBody(), []byte("yes")) {
			return sdk.COMMIT
		}
		return sdk.ROLLBACK
	}}
	return started(producers, topic, func() (sdk.Producer, error) {
		return sdk.NewProducer(config(""), sdk.WithTopics(topic), sdk.WithTransactionChecker(&checker))
	})
}

func subscription(c command) map[string]*sdk.FilterExpression {
	filter := sdk.NewFilterExpression(c.Filter)
	if c.Sql {
		filter = sdk.NewFilterExpressionWithType(c.Filter, sdk.SQL92)
	}
	return map[string]*sdk.FilterExpression{c.Topic: filter}
}

func describe(view *sdk.MessageView) object {
	described := object{
		"id": view.GetMessageId(), "topic": view.GetTopic(), "body": string(view.GetBody()), "tag": view.GetTag(),
		"group": view.GetMessageGroup(), "attempt": view.GetDeliveryAttempt(),
	}
	if len(view.GetKeys()) > 0 {
		described["keys"] = slices.Sorted(slices.Values(view.GetKeys()))
	}
	if len(view.GetProperties()) > 0 {
		described["properties"] = view.GetProperties()
	}
	if due := view.GetDeliveryTimestamp(); due != nil {
		described["dueMs"] = due.UnixMilli()
	}
	return described
}

func send(c command, sender sdk.Producer) (any, error) {
	message := &sdk.Message{Topic: c.Topic, Body: []byte(c.Body)}
	message.SetKeys(c.Keys...)
	for name, value := range c.Properties {
		message.AddProperty(name, value)
	}
	if c.Tag != "" {
		message.SetTag(c.Tag)
	}
	if c.DueMs > 0 {
		message.SetDelayTimestamp(time.UnixMilli(c.DueMs))
	}
	if c.Group != "" {
		message.SetMessageGroup(c.Group)
	}
	var receipts []*sdk.SendReceipt
	var err error
	if c.Transaction == "" {
		receipts, err = sender.Send(ctx, message)
	} else {
		transaction := sender.BeginTransaction()
		receipts, err = sender.SendWithTransaction(ctx, message, transaction)
		ends := map[string]func() error{"commit": transaction.Commit, "rollback": transaction.RollBack}
		if end, isEnded := ends[c.Transaction]; isEnded && err == nil {
			err = end()
		}
	}
	if err != nil {
		return nil, err
	}
	return object{"id": receipts[0].MessageID, "handle": receipts[0].RecallHandle}, nil
}

func receive(c command) (any, error) {
	consumer, err := started(simple, c.Group, func() (sdk.SimpleConsumer, error) {
		return sdk.NewSimpleConsumer(config(c.Group), sdk.WithSimpleAwaitDuration(time.Second), sdk.WithSimpleSubscriptionExpressions(subscription(c)))
	})
	if err != nil {
		return nil, err
	}
	found, err := consumer.Receive(ctx, c.Count, time.Duration(c.InvisibleMs)*time.Millisecond)
	if status, has := sdk.AsErrRpcStatus(err); has && status.GetCode() == int32(wire.Code_MESSAGE_NOT_FOUND) {
		err = nil
	}
	described := []object{}
	for at, view := range found {
		described = append(described, describe(view))
		described[at]["ref"] = len(views)
		views = append(views, held{consumer, view})
	}
	return described, err
}

func consume(view *sdk.MessageView) sdk.ConsumerResult {
	emit("received", describe(view))
	if bytes.HasPrefix(view.GetBody(), []byte("fail")) {
		return sdk.FAILURE
	}
	return sdk.SUCCESS
}

func run(c command) (any, error) {
	switch c.Do {
	case "send", "recall":
		sender, err := producer(c.Topic)
		if err != nil {
			return nil, err
		} else if c.Do == "recall" {
			return sender.Recall(ctx, c.Topic, c.Handle)
		}
		return send(c, sender)
	case "receive":
		return receive(c)
	case "ack":
		return true, views[c.Ref].consumer.Ack(ctx, views[c.Ref].view)
	case "change":
		return true, views[c.Ref].consumer.ChangeInvisibleDuration(views[c.Ref].view, time.Duration(c.Ms)*time.Millisecond)
	case "push":
		_, err := started(pushing, c.Group, func() (sdk.PushConsumer, error) {
			listener := sdk.WithPushMessageListener(&sdk.FuncMessageListener{Consume: consume})
			return sdk.NewPushConsumer(config(c.Group), listener, sdk.WithPushSubscriptionExpressions(subscription(c)))
		})
		return true, err
	case "lite":
		listener := sdk.WithPushMessageListener(&sdk.FuncMessageListener{Consume: consume})
		lite, err := sdk.NewLitePushConsumer(config(c.Group), sdk.NewLitePushConsumerConfig(c.Topic, time.Minute), listener)
		if err == nil {
			err = lite.Start()
		}
		if err == nil {
			err = lite.SubscribeLite("cart")
		}
		return true, err
	case "stop":
		defer delete(pushing, c.Group)
		return true, pushing[c.Group].GracefulStop()
	}
	return nil, fmt.Errorf("unknown command %s", c.Do)
}

func main() {
	for input := json.NewDecoder(os.Stdin); ; {
		c := command{Filter: "*"}
		if input.Decode(&c) != nil {
			return
		}
		if reply, err := run(c); err != nil {
			emit("error", err.Error())
		} else {
			emit("reply", reply)
		}
	}
}
