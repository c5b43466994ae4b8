package dev.tminus.scenarios;

import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageExt;

/** Messages that a consumer fails, in each mode. Every retry's level is 1 s. */
public final class Retries {
    /** Less than a client's shortest period, which is the 20 s between its rebalances. */
    private static final int ON_TIME_MS = 15_000;

    private Retries() {}

    static void concurrent(Stage stage) throws Exception {
        var producer = stage.open();
        stage.note("before the group's first heartbeat, a request for its retry route is %s",
            Stage.outcome(() -> producer.fetchPublishMessageQueues("%RETRY%" + stage.topic)));
        var consumer = stage.member();
        consumer.setMaxReconsumeTimes(2);
        var inbox = Stage.listen(consumer);
        noteConcurrent(stage, producer.send(stage.message("poison")), inbox);
        SendResult hopeless = producer.send(stage.message("poison for good"));
        noteDeadLetter(stage, hopeless, stage.read("%DLQ%" + stage.topic, 2).get(1));
        producer.send(stage.message("end"));
        stage.note("after the third try the listener got only %s", inbox.untilEnd());
    }

    /** For a group that allows two retries. */
    public static void noteConcurrent(Stage stage, SendResult sent, Inbox inbox) throws Exception {
        var tries = inbox.take(3);
        for (int at = 1; at < 3; at++) {
            var again = tries.get(at);
            stage.note("retry %d is on %s at level %s, with the same id: %b, not early: %b",
                again.retries(), again.message().getTopic(), again.message().getDelayTimeLevel(),
                again.message().getMsgId().equals(sent.getMsgId()), again.atMs() >= tries.get(at - 1).atMs() + 1000);
        }
        // On Apache it depends on which of the client's periodic tasks finds the route.
        if (!"apache".equals(System.getenv("BROKER"))) {
            stage.note("the new group's first retry is on time: %b", tries.get(1).atMs() < tries.get(0).atMs() + ON_TIME_MS);
        }
        noteDeadLetter(stage, sent, stage.read("%DLQ%" + stage.topic, 1).get(0));
    }

    static void orderly(Stage stage) throws Exception {
        var producer = stage.open();
        var consumer = stage.member();
        consumer.setMaxReconsumeTimes(2);
        consumer.setSuspendCurrentQueueTimeMillis(100);
        SendResult sent = producer.send(stage.message("poison"));
        producer.send(stage.message("next"));
        noteOrderly(stage, sent, Stage.listenInOrder(consumer));
    }

    /** For a group that allows two retries, when another message follows the one that fails. */
    public static void noteOrderly(Stage stage, SendResult sent, Inbox inbox) throws Exception {
        stage.note("the listener gets %s", inbox.take(4).stream().map(it -> it.body() + " " + it.retries()).toList());
        noteDeadLetter(stage, sent, stage.read("%DLQ%" + stage.topic, 1).get(0));
    }

    @SuppressWarnings("deprecation") // DefaultMQPullConsumer
    static void pull(Stage stage) throws Exception {
        SendResult sent = stage.open().send(stage.message("poison"));
        var consumer = stage.reader();
        consumer.setMaxReconsumeTimes(1);
        MessageExt failed = stage.read(stage.topic, 1).get(0);
        long failedAt = System.currentTimeMillis();
        consumer.sendMessageBack(failed, 2, "broker-a");
        MessageExt again = stage.read("%RETRY%" + consumer.getConsumerGroup(), 1).get(0);
        stage.note("retry %d is on %s at level %s, not early: %b", again.getReconsumeTimes(), again.getTopic(),
            again.getDelayTimeLevel(), again.getStoreTimestamp() >= failedAt + 2000);
        // With no broker name, the client goes to the host in the message.
        consumer.sendMessageBack(again, 0);
        noteDeadLetter(stage, sent, stage.read("%DLQ%" + consumer.getConsumerGroup(), 1).get(0));
    }

    private static void noteDeadLetter(Stage stage, SendResult sent, MessageExt dead) {
        int origin = List.of(sent.getMsgId(), sent.getOffsetMsgId()).indexOf(String.valueOf(dead.getProperty("ORIGIN_MESSAGE_ID")));
        stage.note("%s is a dead letter from %s with %d retries, the same id: %b, and as its origin %s",
            Stage.body(dead), dead.getProperty("RETRY_TOPIC"), dead.getReconsumeTimes(), dead.getMsgId().equals(sent.getMsgId()),
            List.of("something else", "the unique key", "the offset id").get(origin + 1));
    }
}
