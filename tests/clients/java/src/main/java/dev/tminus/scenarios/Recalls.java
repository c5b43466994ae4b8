package dev.tminus.scenarios;

import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;

/** Taking a delayed message back, which clients can do since 5.3.2. */
public final class Recalls {
    private Recalls() {}

    static void recall(Stage stage) throws Exception {
        play(stage, stage.open(), Stage.listen(stage.member()));
    }

    public static void play(Stage stage, DefaultMQProducer producer, Inbox inbox) throws Exception {
        SendResult kept = producer.send(timed(stage, "kept", 10));
        SendResult recalled = producer.send(timed(stage, "recalled", 10));
        for (String time : new String[] {"a recall", "the same again"}) {
            stage.note("%s gives the message's id: %b",
                time, producer.recallMessage(stage.topic, recalled.getRecallHandle()).equals(recalled.getMsgId()));
        }
        producer.send(timed(stage, "end", 12));
        stage.note("there arrives %s", inbox.untilEnd());
        stage.note("a recall after delivery is %s", Stage.outcome(() -> producer.recallMessage(stage.topic, kept.getRecallHandle())));

        Message level = stage.message("an hour");
        level.setDelayTimeLevel(18);
        String handle = producer.send(level).getRecallHandle();
        stage.note("a recall of a level is %s",
            handle == null ? "not offered" : Stage.outcome(() -> producer.recallMessage(stage.topic, handle)));
    }

    private static Message timed(Stage stage, String body, long seconds) {
        Message message = stage.message(body);
        message.setDelayTimeSec(seconds);
        return message;
    }
}
