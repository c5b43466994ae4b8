package dev.tminus.migration;

import static dev.tminus.migration.Checks.check;
import static dev.tminus.migration.Shop.TOPIC;

import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** Messages that wait on the old broker when it stops: distant ones, and imminent ones that fall due around the stop. */
final class Backlog {
    static final int FIRED_BEFORE_STOP = 3;
    private static final long HOUR_MS = 3_600_000;
    /** The client compresses a body of this size. */
    private static final String LARGE_BODY = "order ".repeat(1000);

    /** A message that must be exported once, with a due time in this range. */
    private record Distant(Sent sent, long earliestMs, long latestMs) {}

    private final Shop shop;
    private final String broker;
    private final List<Distant> distant = new ArrayList<>();
    private final List<Sent> imminent = new ArrayList<>();
    private String recalledKey;

    Backlog(Shop shop, String broker) {
        this.shop = shop;
        this.broker = broker;
    }

    void sendDistant() throws Exception {
        long timeMs = (System.currentTimeMillis() + HOUR_MS) / 1000 * 1000 + 123;
        distant.add(new Distant(send(message -> message.setDeliverTimeMs(timeMs)), timeMs, timeMs));
        sendForAnHour(message -> message.setDelayTimeSec(3600));
        sendForAnHour(message -> message.setDelayTimeLevel(18));

        Message recalled = Shop.message(Kind.PLAIN);
        recalled.setDelayTimeSec(3600);
        recalledKey = recalled.getKeys();
        shop.producer.recallMessage(TOPIC, shop.producer.send(recalled, new MessageQueue(TOPIC, broker, 0)).getRecallHandle());
        var other = new Message("forgotten", new byte[1]);
        other.setDelayTimeSec(3600);
        shop.producer.send(other, new MessageQueue("forgotten", broker, 0));
    }

    void sendImminentTimers() throws Exception {
        for (long delayMs = 1000; delayMs < 12_000; delayMs += 300) {
            long timeMs = System.currentTimeMillis() + delayMs;
            imminent.add(send(message -> message.setDeliverTimeMs(timeMs)));
        }
    }

    void sendImminentLevels() throws Exception {
        for (int count = 0; count < 12; count++) {
            imminent.add(send(message -> message.setDelayTimeLevel(1)));
            imminent.add(send(message -> message.setDelayTimeLevel(2)));
            Thread.sleep(100);
        }
    }

    void checkDistant(String export) {
        check(!export.contains(recalledKey) && !export.contains("recalled"), "no recalled timer in the export");
        for (Distant message : distant) {
            List<String> lines = export.lines().filter(line -> line.contains(message.sent().key())).toList();
            check(lines.size() == 1, "one line for " + message);
            String line = lines.get(0);
            long dueMs = Long.parseLong(line.replaceFirst(".*\"dueMs\":(\\d+).*", "$1"));
            check(dueMs >= message.earliestMs() && dueMs <= message.latestMs(), "the time of " + message + " in " + line);
            check(line.endsWith("\"properties\":{\"region\":\"eu\"},\"body\":\"" + LARGE_BODY + "\"}"), "a plain body in " + line);
        }
    }

    String timerKey() {
        return distant.get(0).sent().key();
    }

    List<Sent> distant() {
        return distant.stream().map(Distant::sent).toList();
    }

    List<Sent> imminent() {
        return imminent;
    }

    private void sendForAnHour(Consumer<Message> delay) throws Exception {
        long beforeMs = System.currentTimeMillis();
        Sent sent = send(delay);
        // Apache keeps a timer's time only to the second.
        distant.add(new Distant(sent, beforeMs + HOUR_MS, System.currentTimeMillis() + HOUR_MS + 1000));
    }

    private Sent send(Consumer<Message> delay) throws Exception {
        Message message = Shop.message(Kind.PLAIN);
        message.setBody(LARGE_BODY.getBytes(StandardCharsets.UTF_8));
        message.putUserProperty("region", "eu");
        delay.accept(message);
        return shop.send(message, broker, imminent.size() % 4);
    }
}
