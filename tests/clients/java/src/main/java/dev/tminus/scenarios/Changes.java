package dev.tminus.scenarios;

import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;

/**
 * Changes under a running group, after which every message must still arrive. On Apache some do not, and how many
 * is a matter of chance, so these are not played there.
 */
final class Changes {
    private Changes() {}

    /** During a deployment, the new member asks for a tag that the old one does not. */
    static void filter(Stage stage) throws Exception {
        var producer = stage.open(new DefaultMQProducer(stage.topic), 4);
        Set<String> handled = ConcurrentHashMap.newKeySet();
        var old = start(stage, "a", handled);
        var next = start(stage, "a || b", handled);
        Stage.await("two queues each", () -> Groups.held(stage, old).size() == 2 && Groups.held(stage, next).size() == 2);
        // Once these have arrived, both members are pulling all their queues.
        Set<String> first = send(stage, producer, "a", "first", 4);
        Stage.await("a message from each queue", () -> handled.containsAll(first));

        Set<String> sent = send(stage, producer, "b", "new", 40);
        // These would carry the old member past what it does not want.
        Set<String> last = send(stage, producer, "a", "last", 4);
        Stage.await("the new member's share", () -> handled.size() >= first.size() + (sent.size() + last.size()) / 2);
        old.shutdown();
        Stage.await("the rest", () -> handled.containsAll(sent) && handled.containsAll(last));
        stage.note("once the members agree, %d of 40 have arrived", handled.stream().filter(sent::contains).count());
    }

    @SuppressWarnings("deprecation") // The client's own API spares this program an admin client.
    static void topicMadeAgain(Stage stage) throws Exception {
        var producer = stage.open(new DefaultMQProducer(stage.topic), 4);
        Set<String> handled = ConcurrentHashMap.newKeySet();
        start(stage, "*", handled);
        Set<String> before = send(stage, producer, "a", "before", 20);
        Stage.await("the old topic's messages", () -> handled.containsAll(before));

        var client = producer.getDefaultMQProducerImpl().getMqClientFactory();
        String broker = client.findBrokerAddressInPublish("broker-a");
        client.getMQClientAPIImpl().deleteTopicInBroker(broker, stage.topic, Stage.PATIENCE_MS);
        client.getMQClientAPIImpl().createTopic(broker, "TBW102", new TopicConfig(stage.topic, 4, 4, 6), Stage.PATIENCE_MS);
        Set<String> sent = send(stage, producer, "a", "after", 100);
        Stage.await("the new topic's messages", () -> handled.containsAll(sent));
        stage.note("%d of 100 arrive", handled.size() - before.size());
    }

    private static DefaultMQPushConsumer start(Stage stage, String tags, Set<String> handled) throws Exception {
        var consumer = stage.subscribe(new DefaultMQPushConsumer(stage.topic), MessageSelector.byTag(tags));
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            Stage.bodies(messages).stream().filter(body -> !body.equals(Stage.OPENER)).forEach(handled::add);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        return consumer;
    }

    /** Sends to each of four queues in turn, and returns the bodies. */
    private static Set<String> send(Stage stage, DefaultMQProducer producer, String tag, String name, int count) throws Exception {
        var bodies = new HashSet<String>();
        for (int number = 0; number < count; number++) {
            String body = name + "-" + number;
            producer.send(new Message(stage.topic, tag, Stage.bytes(body)), stage.queue(number % 4));
            bodies.add(body);
        }
        return bodies;
    }
}
