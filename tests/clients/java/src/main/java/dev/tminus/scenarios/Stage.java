package dev.tminus.scenarios;

import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.function.Predicate;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/**
 * One scenario's topic, clients and notes. Every client has a connection of its own, and asks for
 * routes and rebalances at the stock intervals.
 */
@SuppressWarnings("deprecation") // DefaultMQPullConsumer
public final class Stage {
    public static final int PATIENCE_MS = 90_000;
    /** A client skips a heartbeat that would overlap another, and cannot pull until its next. */
    public static final int HEARTBEAT_MS = 2000;
    /** The message that creates a topic, at offset 0 of queue 0. Readers leave it out. */
    public static final String OPENER = "opener";
    /** ResponseCode is in another package in 4.9. */
    private static final int TOPIC_NOT_EXIST = 17;

    public final String topic;
    final List<String> notes = new ArrayList<>();
    private final String nameServer;
    private final List<DefaultMQProducer> producers = new ArrayList<>();
    private int clients;
    private DefaultMQPullConsumer reader;

    public Stage(String nameServer, String topic) {
        this.nameServer = nameServer;
        this.topic = topic;
    }

    public void note(String format, Object... arguments) {
        notes.add(format.formatted(arguments));
    }

    <C extends ClientConfig> C connect(C client) {
        client.setNamesrvAddr(nameServer);
        client.setInstanceName(topic + "-" + clients++);
        client.setMqClientApiTimeout(PATIENCE_MS);
        client.setHeartbeatBrokerInterval(HEARTBEAT_MS);
        return client;
    }

    public <P extends DefaultMQProducer> P start(P producer) throws MQClientException {
        connect(producer).setSendMsgTimeout(PATIENCE_MS);
        producer.start();
        producers.add(producer);
        return producer;
    }

    /** An idle producer has threads that wake every few milliseconds. */
    void stopProducers() {
        producers.forEach(DefaultMQProducer::shutdown);
    }

    /** Creates the topic with one queue, so that order tells what was skipped. */
    DefaultMQProducer open() throws Exception {
        return open(new DefaultMQProducer(topic), 1);
    }

    <P extends DefaultMQProducer> P open(P producer, int queues) throws Exception {
        create(start(producer), topic, queues);
        return producer;
    }

    public static void create(DefaultMQProducer producer, String topic, int queues) throws Exception {
        producer.setDefaultTopicQueueNums(queues);
        // A cold client can time out on its first route, before it has sent anything.
        await("a first send", () -> producer.send(new Message(topic, bytes(OPENER)), (all, message, key) -> all.get(0), null) != null);
        // Apache's name server hears of a new topic a moment later.
        await("a route to " + topic, () -> producer.fetchPublishMessageQueues(topic).size() == queues);
    }

    public MessageQueue queue(int id) {
        return new MessageQueue(topic, "broker-a", id);
    }

    public Message message(String body) {
        return new Message(topic, bytes(body));
    }

    static byte[] bytes(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }

    public static String body(Message message) {
        return new String(message.getBody(), StandardCharsets.UTF_8);
    }

    public static List<String> bodies(List<MessageExt> messages) {
        return messages.stream().map(Stage::body).toList();
    }

    /** Yet to be started. With one thread, its listener gets a queue's messages in order. */
    DefaultMQPushConsumer subscribe(DefaultMQPushConsumer consumer, MessageSelector selector) throws MQClientException {
        connect(consumer).setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setConsumeThreadMin(1);
        consumer.setConsumeThreadMax(1);
        consumer.subscribe(topic, selector);
        return consumer;
    }

    /** A member of the group that has the topic's name, yet to be started. */
    DefaultMQPushConsumer member() throws MQClientException {
        return subscribe(new DefaultMQPushConsumer(topic), MessageSelector.byTag("*"));
    }

    static Inbox listen(DefaultMQPushConsumer consumer) throws MQClientException {
        var inbox = new Inbox();
        consumer.registerMessageListener(inbox.concurrently());
        consumer.start();
        return inbox;
    }

    static Inbox listenInOrder(DefaultMQPushConsumer consumer) throws MQClientException {
        var inbox = new Inbox();
        consumer.registerMessageListener(inbox.orderly());
        consumer.start();
        return inbox;
    }

    DefaultMQPullConsumer reader() throws MQClientException {
        if (reader == null) {
            reader = connect(new DefaultMQPullConsumer(topic + "-reader"));
            reader.start();
        }
        return reader;
    }

    public List<MessageExt> read(String from, int count) throws Exception {
        return read(from, messages -> messages.size() >= count);
    }

    /** Pulls from the start of every queue until there is enough. */
    List<MessageExt> read(String from, Predicate<List<MessageExt>> enough) throws Exception {
        var messages = new ArrayList<MessageExt>();
        var offsets = new HashMap<MessageQueue, Long>();
        await("messages in " + from, () -> {
            for (MessageQueue queue : reader().fetchSubscribeMessageQueues(from)) {
                PullResult result = reader.pull(queue, "*", offsets.getOrDefault(queue, 0L), 32, PATIENCE_MS);
                offsets.put(queue, result.getNextBeginOffset());
                if (result.getMsgFoundList() != null) {
                    result.getMsgFoundList().stream().filter(it -> !body(it).equals(OPENER)).forEach(messages::add);
                }
            }
            return enough.test(messages);
        });
        return messages;
    }

    /** A client's exception, which is how it reports a missing route, counts as "not yet". */
    public static void await(String what, Callable<Boolean> condition) throws Exception {
        Exception last = null;
        for (long end = System.currentTimeMillis() + PATIENCE_MS; System.currentTimeMillis() < end; Thread.sleep(200)) {
            try {
                if (condition.call()) {
                    return;
                }
            } catch (MQClientException e) {
                last = e;
            } catch (MQBrokerException e) {
                // The trace topic has a route before its first message creates it.
                if (e.getResponseCode() != TOPIC_NOT_EXIST) {
                    throw e;
                }
                last = e;
            }
        }
        throw new IllegalStateException("gave up waiting for " + what, last);
    }

    /** "accepted", or who refused. */
    public static String outcome(Callable<?> call) throws Exception {
        try {
            call.call();
            return "accepted";
        } catch (Exception e) {
            Throwable cause = e;
            while (cause.getCause() != null) {
                cause = cause.getCause();
            }
            if (cause instanceof MQBrokerException refusal) {
                return "refused with code " + refusal.getResponseCode();
            }
            if (cause instanceof MQClientException refusal) {
                int code = refusal.getResponseCode();
                return code < 0 ? "refused by the client" : "refused with code " + code;
            }
            throw e;
        }
    }
}
