package dev.tminus.driver;

import com.alibaba.fastjson2.JSONObject;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;

/** Steady synchronous sends from a producer with its default settings, which go on after a failure. */
final class Traffic {
    private static final int SENDERS = 2;
    private static final int PAUSE_MS = 50;

    private final String nameServer;
    private final List<String> failures = new CopyOnWriteArrayList<>();
    private final AtomicInteger next = new AtomicInteger();
    private DefaultMQProducer producer;
    private ScheduledExecutorService senders;

    Traffic(String nameServer) {
        this.nameServer = nameServer;
    }

    /** Sends to "topic" by turns "now-N" with no delay, and "later-N" at level 1. After a stop, it goes on. */
    boolean start(JSONObject command) throws Exception {
        if (producer == null) {
            var started = new DefaultMQProducer("traffic", Driver.signer());
            started.setNamesrvAddr(nameServer);
            started.start();
            producer = started;
        }
        senders = Executors.newScheduledThreadPool(SENDERS);
        String topic = command.getString("topic");
        for (int i = 0; i < SENDERS; i++) {
            senders.scheduleWithFixedDelay(() -> send(topic), 0, PAUSE_MS, TimeUnit.MILLISECONDS);
        }
        return true;
    }

    /** The failures since the last call. */
    List<String> failures() {
        var seen = List.copyOf(failures);
        failures.removeAll(seen);
        return seen;
    }

    boolean stop() throws InterruptedException {
        senders.shutdown();
        return senders.awaitTermination(Driver.TIMEOUT_MS, TimeUnit.MILLISECONDS);
    }

    private void send(String topic) {
        int number = next.getAndIncrement();
        int level = number % 2;
        String body = (level == 0 ? "now-" : "later-") + number;
        var message = new Message(topic, body.getBytes(StandardCharsets.UTF_8));
        if (level > 0) {
            message.setDelayTimeLevel(level);
        }
        long sentAt = System.currentTimeMillis();
        try {
            SendResult result = producer.send(message);
            if (result.getSendStatus() != SendStatus.SEND_OK) {
                throw new IllegalStateException(result.toString());
            }
            long ackedAt = System.currentTimeMillis();
            Driver.emit("acked", Map.of("body", body, "id", result.getOffsetMsgId(), "sentAt", sentAt, "ackedAt", ackedAt));
        } catch (Exception e) {
            failures.add(body + " at " + sentAt + ": " + e + "; caused by " + e.getCause());
        }
    }
}
