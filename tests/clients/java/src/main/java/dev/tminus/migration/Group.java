package dev.tminus.migration;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageExt;

/** A push consumer that starts at the last offset, the default, and remembers what it consumed. */
final class Group {
    private final String name;
    private final String nameServer;
    private final boolean fails;
    /** From a message's key to the broker from which it was consumed with success. */
    private final Map<String, String> consumed = new ConcurrentHashMap<>();
    private DefaultMQPushConsumer consumer;

    Group(String name, String nameServer, boolean fails) throws MQClientException {
        this.name = name;
        this.nameServer = nameServer;
        this.fails = fails;
        start();
    }

    void start() throws MQClientException {
        consumer = new DefaultMQPushConsumer(name);
        Shop.connect(consumer, nameServer);
        // One thread, so that a message shows that those before it in its queue have come.
        consumer.setConsumeThreadMin(1);
        consumer.setConsumeThreadMax(1);
        consumer.setAwaitTerminationMillisWhenShutdown(Checks.PATIENCE_MS);
        consumer.subscribe(Shop.TOPIC, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> consume(messages.get(0)));
        consumer.start();
    }

    void stop() {
        consumer.shutdown();
    }

    private ConsumeConcurrentlyStatus consume(MessageExt message) {
        if (fails && Kind.FAILS_ONCE.name().equals(message.getTags()) && message.getReconsumeTimes() == 0) {
            return ConsumeConcurrentlyStatus.RECONSUME_LATER;
        }
        consumed.putIfAbsent(message.getKeys(), message.getBrokerName());
        return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    }

    void awaitAll(List<Sent> messages) throws Exception {
        for (Sent message : messages) {
            Checks.await(name + " to consume " + message, () -> consumed.containsKey(message.key()));
        }
    }

    String source(Sent message) {
        return consumed.get(message.key());
    }

    int count() {
        return consumed.size();
    }
}
