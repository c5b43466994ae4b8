package dev.tminus.admin;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/** A push consumer of a stage's topic, with a connection of its own. */
@SuppressWarnings("deprecation")
final class Member {
    final String id;
    private final Stage stage;
    private final DefaultMQPushConsumer consumer;
    private final BlockingQueue<String> inbox = new LinkedBlockingQueue<>();

    Member(Stage stage, String group, String name, String tags) throws Exception {
        this.stage = stage;
        consumer = stage.clients.connect(new DefaultMQPushConsumer(group), stage.topic + "-" + name);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setConsumeThreadMin(1);
        consumer.setConsumeThreadMax(1);
        consumer.subscribe(stage.topic, tags);
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(message -> inbox.add(Stage.body(message)));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        id = consumer.buildMQClientId();
        stage.name(id, "client " + name);
        // The tools find a group through its retry topic.
        Stage.await("the retry topic", () -> stage.hasRoute(MixAll.getRetryTopic(group)));
    }

    /** The bodies that arrive, up to and including this one. */
    List<String> receiveThrough(String last) throws InterruptedException {
        var bodies = new ArrayList<String>();
        while (!bodies.contains(last)) {
            String body = inbox.poll(Clients.PATIENCE_MS, TimeUnit.MILLISECONDS);
            if (body == null) {
                throw new IllegalStateException(last + " did not come after " + bodies);
            }
            bodies.add(body);
        }
        return bodies;
    }

    void forget() {
        inbox.clear();
    }

    /** The ids of the queues of the stage's topic that it reads now. */
    List<Integer> queues() {
        return consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().keySet().stream()
            .filter(queue -> queue.getTopic().equals(stage.topic)).map(queue -> queue.getQueueId()).sorted().toList();
    }

    /** The client's own timer first commits after ten seconds. */
    void awaitCommitted(int queue, long offset) throws Exception {
        Stage.await("offset " + offset, () -> {
            consumer.getDefaultMQPushConsumerImpl().persistConsumerOffset();
            var offsets = stage.admin.examineConsumeStats(consumer.getConsumerGroup(), stage.topic).getOffsetTable();
            return offsets.get(stage.queue(queue)).getConsumerOffset() == offset;
        });
    }

    void stop() {
        consumer.shutdown();
    }
}
