package dev.tminus.scenarios;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.PullCallback;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.store.ReadOffsetType;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Consumers that ask for their messages. */
@SuppressWarnings("deprecation") // DefaultMQPullConsumer, and commitSync, which is all that 4.9 has.
final class Pulls {
    private Pulls() {}

    static void pull(Stage stage) throws Exception {
        var producer = stage.open();
        for (String body : List.of("a", "b", "c")) {
            producer.send(new Message(stage.topic, "tag-" + body, Stage.bytes(body)));
        }
        stage.read(stage.topic, 3);
        var consumer = stage.reader();
        var queue = stage.queue(0);
        note(stage, "two from 1", consumer.pull(queue, "*", 1, 2));
        note(stage, "one tag", consumer.pull(queue, "tag-b", 0, 32));
        note(stage, "an unused tag", consumer.pull(queue, "unused", 0, 32));
        note(stage, "at the end", consumer.pull(queue, "*", 4, 32));
        note(stage, "past the end", consumer.pull(queue, "*", 99, 32));
        stage.note("the offsets run from %d to %d; by time, long ago is %d and tomorrow %d",
            consumer.minOffset(queue), consumer.maxOffset(queue),
            consumer.searchOffset(queue, 1), consumer.searchOffset(queue, System.currentTimeMillis() + 86_400_000));

        var held = new CompletableFuture<PullResult>();
        consumer.pullBlockIfNotFound(queue, "*", 4, 32, new PullCallback() {
            @Override
            public void onSuccess(PullResult result) {
                held.complete(result);
            }

            @Override
            public void onException(Throwable e) {
                held.completeExceptionally(e);
            }
        });
        Message late = stage.message("late");
        late.setDelayTimeLevel(1);
        producer.send(late);
        note(stage, "held at the end", held.get(Stage.PATIENCE_MS, TimeUnit.MILLISECONDS));

        // Offsets may go back.
        for (long offset : List.of(3L, 2L)) {
            consumer.getOffsetStore().updateConsumeOffsetToBroker(queue, offset, false);
            stage.note("after committing %d, the broker has %d", offset, consumer.fetchConsumeOffset(queue, true));
        }
    }

    private static void note(Stage stage, String what, PullResult result) {
        var found = result.getMsgFoundList() == null ? List.of() : Stage.bodies(result.getMsgFoundList());
        stage.note("%s is %s %s, next %d, in %d to %d",
            what, result.getPullStatus(), found, result.getNextBeginOffset(), result.getMinOffset(), result.getMaxOffset());
    }

    static void litePull(Stage stage) throws Exception {
        var producer = stage.open();
        for (String body : List.of("a", "b", "c")) {
            producer.send(stage.message(body));
        }
        var queue = stage.queue(0);
        var subscriber = lite(stage);
        subscriber.subscribe(stage.topic, "*");
        subscriber.start();
        stage.note("a subscriber polls %s", poll(subscriber, 4));
        subscriber.commitSync();
        subscriber.shutdown();

        var assignee = lite(stage);
        assignee.start();
        producer.send(stage.message("d"));
        Stage.await("the commit", () -> assignee.getOffsetStore().readOffset(queue, ReadOffsetType.READ_FROM_STORE) == 4);
        assignee.assign(List.of(queue));
        stage.note("after its commit, one that is assigned the queue polls %s", poll(assignee, 1));
        assignee.seek(queue, 2);
        stage.note("after seeking to 2, it polls %s", poll(assignee, 3));
    }

    private static DefaultLitePullConsumer lite(Stage stage) {
        var consumer = stage.connect(new DefaultLitePullConsumer(stage.topic));
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setAutoCommit(false);
        return consumer;
    }

    private static List<String> poll(DefaultLitePullConsumer consumer, int count) throws Exception {
        var messages = new ArrayList<MessageExt>();
        Stage.await(count + " messages", () -> {
            messages.addAll(consumer.poll(1000));
            return messages.size() >= count;
        });
        return Stage.bodies(messages);
    }
}
