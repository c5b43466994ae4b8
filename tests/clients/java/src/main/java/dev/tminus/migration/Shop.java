package dev.tminus.migration;

import static dev.tminus.migration.Checks.PATIENCE_MS;
import static dev.tminus.migration.Checks.check;

import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** A producer that sends steadily, and remembers what each broker acknowledged. No send may fail. */
final class Shop {
    static final String TOPIC = "orders";

    final DefaultMQProducer producer = new DefaultMQProducer("shop");
    private final List<Sent> sent = new CopyOnWriteArrayList<>();
    private final Thread traffic = new Thread(this::sendSteadily);
    private volatile boolean isOpen = true;

    Shop(String nameServer) throws MQClientException {
        connect(producer, nameServer);
        producer.setSendMsgTimeout(PATIENCE_MS);
        producer.setRetryTimesWhenSendFailed(0);
        producer.start();
    }

    /** The intervals are 5 to 30 s by default. */
    static void connect(ClientConfig client, String nameServer) {
        client.setNamesrvAddr(nameServer);
        // Clients share an instance, since a new one first commits offsets after 10 s.
        client.setInstanceName(nameServer);
        client.setMqClientApiTimeout(PATIENCE_MS);
        client.setPollNameServerInterval(300);
        client.setHeartbeatBrokerInterval(500);
        client.setPersistConsumerOffsetInterval(300);
    }

    void open() {
        traffic.start();
    }

    void close() throws InterruptedException {
        isOpen = false;
        traffic.join();
    }

    List<Sent> sent() {
        return List.copyOf(sent);
    }

    /** How many routed sends a broker took, after the first few of all sends. */
    long sentTo(String broker, int skipped) {
        return sent.stream().skip(skipped).filter(it -> it.isRouted() && it.broker().equals(broker)).count();
    }

    Sent send(Kind kind, String broker, int queue) throws Exception {
        return send(message(kind), broker, queue);
    }

    Sent send(Message message, String broker, int queue) throws Exception {
        return note(message, producer.send(message, new MessageQueue(TOPIC, broker, queue)), false);
    }

    private void sendSteadily() {
        try {
            for (int turn = 0; isOpen; turn++) {
                Message message = message(Kind.values()[turn % Kind.values().length]);
                note(message, producer.send(message), true);
                Thread.sleep(30);
            }
        } catch (Exception | AssertionError e) {
            e.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    static Message message(Kind kind) {
        var message = new Message(TOPIC, kind.name(), UUID.randomUUID().toString(), "order".getBytes(StandardCharsets.UTF_8));
        switch (kind) {
            case LEVEL -> message.setDelayTimeLevel(1);
            case TIMER -> message.setDelayTimeMs(1000);
            default -> { }
        }
        return message;
    }

    private Sent note(Message message, SendResult result, boolean isRouted) {
        check(result.getSendStatus() == SendStatus.SEND_OK, "SEND_OK in " + result);
        var one = new Sent(message.getKeys(), result.getMessageQueue().getBrokerName(), isRouted);
        sent.add(one);
        return one;
    }
}
