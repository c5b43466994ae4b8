package dev.tminus.scenarios;

import java.util.HashMap;
import java.util.Map;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.concurrent.Callable;
import java.util.function.Consumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Sends delayed messages, each named by its body, and notes how they arrive. */
public final class Delays {
    private record Sent(long dueMs, SendResult result) {}

    private final Stage stage;
    private final Map<String, Sent> sent = new TreeMap<>();

    public Delays(Stage stage) {
        this.stage = stage;
    }

    public void send(String body, long delayMs, Callable<SendResult> send) throws Exception {
        sent.put(body, new Sent(System.currentTimeMillis() + delayMs, send.call()));
    }

    void send(DefaultMQProducer producer, String body, long delayMs, Consumer<Message> delay) throws Exception {
        send(body, delayMs, () -> {
            Message message = stage.message(body);
            delay.accept(message);
            return producer.send(message);
        });
    }

    public Map<String, MessageExt> noteArrivals(Inbox inbox) throws InterruptedException {
        var messages = new HashMap<String, MessageExt>();
        var times = new HashMap<String, Long>();
        for (var delivery : inbox.take(sent.size())) {
            messages.put(delivery.body(), delivery.message());
            times.put(delivery.body(), Math.min(delivery.atMs(), delivery.message().getStoreTimestamp()));
        }
        sent.forEach((body, it) -> stage.note("%s is not early: %b, and keeps its id: %b",
            body, times.get(body) >= it.dueMs(), messages.get(body).getMsgId().equals(it.result().getMsgId())));
        return messages;
    }

    static void levels(Stage stage) throws Exception {
        var producer = stage.open();
        var inbox = Stage.listen(stage.member());
        // Both are an hour, so they must not be among the arrivals.
        for (int level : new int[] {18, 99}) {
            Message message = stage.message("level " + level);
            message.setDelayTimeLevel(level);
            stage.note("level %d is %s", level, producer.send(message).getSendStatus());
        }
        var delays = new Delays(stage);
        delays.send(producer, "level 2", 2000, message -> message.setDelayTimeLevel(2));
        delays.send(producer, "level 1", 1000, message -> message.setDelayTimeLevel(1));
        delays.send(producer, "level 0", 0, message -> message.setDelayTimeLevel(0));
        MessageExt got = delays.noteArrivals(inbox).get("level 2");
        stage.note("level 2 has DELAY %s, REAL_TOPIC %s and REAL_QID %s",
            got.getDelayTimeLevel(), got.getProperty("REAL_TOPIC"), got.getProperty("REAL_QID"));
    }

    /** 4.9 has no setters for timers, but they are only properties. */
    static void timerProperties(Stage stage) throws Exception {
        var producer = stage.open();
        var inbox = Stage.listen(stage.member());
        var delays = new Delays(stage);
        delays.send(producer, "seconds", 2000, message -> message.putUserProperty("TIMER_DELAY_SEC", "2"));
        delays.send(producer, "milliseconds", 2345, message -> message.putUserProperty("TIMER_DELAY_MS", "2345"));
        delays.send(producer, "a time", 2789,
            message -> message.putUserProperty("TIMER_DELIVER_MS", String.valueOf(System.currentTimeMillis() + 2789)));
        noteTimerProperties(stage, delays.noteArrivals(inbox).get("seconds"));
        Message unreadable = stage.message("unreadable");
        unreadable.putUserProperty("TIMER_DELAY_MS", "soon");
        stage.note("a delay that is no number is %s", Stage.outcome(() -> producer.send(unreadable)));
    }

    static void noteTimerProperties(Stage stage, MessageExt got) {
        var names = new TreeSet<>(got.getProperties().keySet());
        names.removeIf(name -> !name.startsWith("TIMER_") && !name.startsWith("REAL_"));
        stage.note("%s has %s", Stage.body(got), names);
    }
}
