package dev.tminus.scenarios;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.common.message.Message;

/** Subscriptions that choose by tag, or with SQL92. */
final class Filters {
    private Filters() {}

    static void tags(Stage stage) throws Exception {
        var producer = stage.open();
        var inbox = Stage.listen(stage.subscribe(new DefaultMQPushConsumer(stage.topic), MessageSelector.byTag("Aa || 已付")));
        // Aa and BB have the same hash.
        var tags = List.of("BB", "Aa", "other", "已付");
        for (int level = 0; level < 2; level++) {
            for (String tag : tags) {
                var message = new Message(stage.topic, tag, Stage.bytes(tag + " at level " + level));
                message.setDelayTimeLevel(level);
                producer.send(message);
            }
            producer.send(stage.message("untagged"));
        }
        var end = new Message(stage.topic, "Aa", Stage.bytes("end"));
        end.setDelayTimeLevel(1);
        producer.send(end);
        stage.note("of %s, Aa || 已付 gives %s", tags, inbox.untilEnd());
    }

    static void sql(Stage stage) throws Exception {
        var producer = stage.open();
        var messages = new ArrayList<Message>();
        for (int number = 0; number < 100; number++) {
            Message message = stage.message("m" + number);
            message.setTags(number % 2 == 0 ? "even" : "odd");
            message.putUserProperty("amount", number == 97 ? "much" : String.valueOf(number));
            if (number % 40 == 0) {
                message.putUserProperty("region", "north");
            }
            messages.add(message);
        }
        producer.send(messages);
        producer.send(stage.message("bare"));
        Message end = stage.message("end");
        end.putUserProperty("stop", "true");
        producer.send(end);
        var inboxes = new LinkedHashMap<String, Inbox>();
        for (String filter : List.of(
                "amount BETWEEN 94 AND 98 AND TAGS IN ('odd')",
                "region IS NOT NULL AND amount <> 40",
                "NOT (region = 'south')",
                "amount IS NULL")) {
            inboxes.put(filter, listen(stage, "group-" + inboxes.size(), "stop = TRUE OR (" + filter + ")"));
        }
        for (var entry : inboxes.entrySet()) {
            stage.note("%s gives %s", entry.getKey(), entry.getValue().untilEnd());
        }
        stage.note("the start of a consumer with a bad filter is %s", Stage.outcome(() -> listen(stage, "bad", "amount > 'x'")));
    }

    private static Inbox listen(Stage stage, String group, String filter) throws Exception {
        return Stage.listen(stage.subscribe(new DefaultMQPushConsumer(stage.topic + "-" + group), MessageSelector.bySql(filter)));
    }
}
