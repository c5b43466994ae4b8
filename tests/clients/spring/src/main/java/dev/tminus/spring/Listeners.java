package dev.tminus.spring;

import static org.apache.rocketmq.spring.annotation.ConsumeMode.ORDERLY;
import static org.apache.rocketmq.spring.annotation.MessageModel.BROADCASTING;
import static org.apache.rocketmq.spring.annotation.SelectorType.SQL92;

import dev.tminus.scenarios.Inbox;
import dev.tminus.scenarios.Stage;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQPushConsumerLifecycleListener;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.springframework.stereotype.Component;

/** The application's listeners, which Spring starts with it. */
final class Listeners {
    private Listeners() {}

    abstract static class Prepared extends Inbox implements RocketMQPushConsumerLifecycleListener {
        DefaultMQPushConsumer consumer;

        /** With one thread, a listener gets a queue's messages in order. */
        @Override
        public void prepareStart(DefaultMQPushConsumer starting) {
            consumer = starting;
            consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
            consumer.setHeartbeatBrokerInterval(Stage.HEARTBEAT_MS);
            consumer.setConsumeThreadMin(1);
            consumer.setConsumeThreadMax(1);
        }
    }

    abstract static class Listener extends Prepared implements RocketMQListener<MessageExt> {
        @Override
        public void onMessage(MessageExt message) {
            if (!accept(message)) {
                throw new IllegalArgumentException("poison");
            }
        }
    }

    @Component
    @RocketMQMessageListener(topic = "spring-sends", consumerGroup = "spring-sends")
    static final class Sends extends Listener {}

    @Component
    @RocketMQMessageListener(topic = "spring-compression", consumerGroup = "spring-compression")
    static final class Compression extends Listener {}

    @Component
    @RocketMQMessageListener(topic = "spring-large", consumerGroup = "spring-large")
    static final class Large extends Listener {}

    @Component
    @RocketMQMessageListener(topic = "spring-delays", consumerGroup = "spring-delays")
    static final class Delays extends Listener {}

    @Component
    @RocketMQMessageListener(topic = "spring-recall", consumerGroup = "spring-recall")
    static final class Recall extends Listener {}

    @Component
    @RocketMQMessageListener(topic = "spring-transactions", consumerGroup = "spring-transactions")
    static final class Transactions extends Listener {}

    @Component
    @RocketMQMessageListener(topic = "spring-transactions-delayed", consumerGroup = "spring-transactions-delayed")
    static final class DelayedTransactions extends Listener {}

    @Component
    @RocketMQMessageListener(topic = "spring-tags", consumerGroup = "spring-tags", selectorExpression = "paid || shipped")
    static final class Tags extends Listener {}

    @Component
    @RocketMQMessageListener(topic = "spring-sql", consumerGroup = "spring-sql",
        selectorType = SQL92, selectorExpression = "amount > 1 AND region IS NULL")
    static final class Sql extends Listener {}

    @Component
    @RocketMQMessageListener(topic = "spring-orderly", consumerGroup = "spring-orderly", consumeMode = ORDERLY)
    static final class Orderly extends Listener {}

    @Component
    @RocketMQMessageListener(topic = "spring-retries", consumerGroup = "spring-retries", maxReconsumeTimes = 2)
    static final class Retries extends Listener {}

    @Component
    @RocketMQMessageListener(topic = "spring-retries-orderly", consumerGroup = "spring-retries-orderly",
        consumeMode = ORDERLY, maxReconsumeTimes = 2)
    static final class OrderlyRetries extends Listener {}

    @Component
    @RocketMQMessageListener(topic = "spring-trace", consumerGroup = "spring-trace", enableMsgTrace = true)
    static final class Traced extends Listener {}

    @Component
    @RocketMQMessageListener(topic = "spring-namespaces", consumerGroup = "spring-namespaces", namespace = "west")
    static final class West extends Listener {}

    @Component
    @RocketMQMessageListener(topic = "spring-broadcast", consumerGroup = "spring-broadcast",
        messageModel = BROADCASTING, instanceName = "one")
    static final class OneOfAll extends Listener {}

    @Component
    @RocketMQMessageListener(topic = "spring-broadcast", consumerGroup = "spring-broadcast",
        messageModel = BROADCASTING, instanceName = "other")
    static final class OtherOfAll extends Listener {}

    @Component
    @RocketMQMessageListener(topic = "spring-rebalance", consumerGroup = "spring-rebalance", instanceName = "first")
    static final class FirstMember extends Listener {}

    @Component
    @RocketMQMessageListener(topic = "spring-rebalance", consumerGroup = "spring-rebalance", instanceName = "second")
    static final class SecondMember extends Listener {}

    @Component
    @RocketMQMessageListener(topic = "spring-request-reply", consumerGroup = "spring-request-reply",
        selectorExpression = "request", replyTimeout = Stage.PATIENCE_MS)
    static final class Replier extends Prepared implements RocketMQReplyListener<String, String> {
        @Override
        public String onMessage(String request) {
            return "pong for " + request;
        }
    }
}
