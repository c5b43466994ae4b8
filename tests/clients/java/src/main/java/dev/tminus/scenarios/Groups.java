package dev.tminus.scenarios;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueByConfig;
import org.apache.rocketmq.client.consumer.store.ReadOffsetType;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.MessageQueue;

/** How push consumers share a topic. */
@SuppressWarnings("deprecation") // Namespaces, and the only way to see a consumer's queues and offsets.
public final class Groups {
    private Groups() {}

    static void broadcast(Stage stage) throws Exception {
        var producer = stage.open();
        var inboxes = List.of(Stage.listen(broadcasting(stage.member())), Stage.listen(broadcasting(stage.member())));
        for (String body : List.of("a", "b", "end")) {
            producer.send(stage.message(body));
        }
        stage.note("one member gets %s and the other %s", inboxes.get(0).untilEnd(), inboxes.get(1).untilEnd());
    }

    /** MessageModel is in another package in 4.9. */
    private static DefaultMQPushConsumer broadcasting(DefaultMQPushConsumer consumer) throws Exception {
        Class<?> model = DefaultMQPushConsumer.class.getMethod("getMessageModel").getReturnType();
        DefaultMQPushConsumer.class.getMethod("setMessageModel", model).invoke(consumer, model.getField("BROADCASTING").get(null));
        return consumer;
    }

    static void rebalance(Stage stage) throws Exception {
        var producer = stage.open(new DefaultMQProducer(stage.topic), 4);
        var first = stage.member();
        var firstInbox = Stage.listen(first);
        sendToEachQueue(stage, producer, "alone");
        stage.note("alone, the first member reads queues %s", queuesRead(firstInbox, "alone", 4));

        var second = stage.member();
        var secondInbox = Stage.listen(second);
        Stage.await("two queues each", () -> held(stage, first).size() == 2 && held(stage, second).size() == 2);
        sendToEachQueue(stage, producer, "shared");
        stage.note("with a second, it reads %s and the second %s",
            queuesRead(firstInbox, "shared", 2), queuesRead(secondInbox, "shared", 2));

        first.shutdown();
        sendToEachQueue(stage, producer, "left");
        stage.note("when it has left, the second reads %s", queuesRead(secondInbox, "left", 4));
    }

    public static void sendToEachQueue(Stage stage, DefaultMQProducer producer, String body) throws Exception {
        for (int id = 0; id < 4; id++) {
            producer.send(stage.message(body), stage.queue(id));
        }
    }

    /** A queue that changes hands may repeat earlier messages, so only this body counts. */
    public static Set<Integer> queuesRead(Inbox inbox, String body, int count) throws InterruptedException {
        var queues = new TreeSet<Integer>();
        while (queues.size() < count) {
            var delivery = inbox.next();
            if (delivery.body().equals(body)) {
                queues.add(delivery.message().getQueueId());
            }
        }
        return queues;
    }

    public static List<MessageQueue> held(Stage stage, DefaultMQPushConsumer consumer) {
        var queues = consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().keySet();
        return queues.stream().filter(queue -> queue.getTopic().equals(stage.topic)).toList();
    }

    /** Both members want both queues, so only the broker's locks keep them apart. */
    static void orderly(Stage stage) throws Exception {
        var producer = stage.open(new DefaultMQProducer(stage.topic), 2);
        var both = new AllocateMessageQueueByConfig() {
            @Override
            public List<MessageQueue> allocate(String group, String member, List<MessageQueue> queues, List<String> members) {
                return queues;
            }
        };
        var owner = stage.member();
        var rival = stage.member();
        owner.setAllocateMessageQueueStrategy(both);
        rival.setAllocateMessageQueueStrategy(both);
        var ownerInbox = Stage.listenInOrder(owner);
        Stage.await("the owner's locks", () -> held(stage, owner).size() == 2);
        var rivalInbox = Stage.listenInOrder(rival);
        // This rebalances before it returns.
        rival.resume();
        stage.note("a rival gets %d of the 2 locked queues", held(stage, rival).size());

        sendNumbers(stage, producer, 0);
        stage.note("the owner reads %s", byQueue(ownerInbox.take(10)));
        Stage.await("the owner's offsets", () -> {
            owner.getOffsetStore().persistAll(Set.of(stage.queue(0), stage.queue(1)));
            return committed(stage, rival, 0) == 6 && committed(stage, rival, 1) == 5;
        });
        owner.shutdown();
        sendNumbers(stage, producer, 10);
        stage.note("when it has left, the rival reads %s", byQueue(rivalInbox.take(10)));
    }

    private static long committed(Stage stage, DefaultMQPushConsumer member, int queue) {
        return member.getOffsetStore().readOffset(stage.queue(queue), ReadOffsetType.READ_FROM_STORE);
    }

    private static void sendNumbers(Stage stage, DefaultMQProducer producer, int from) throws Exception {
        for (int number = from; number < from + 10; number++) {
            producer.send(stage.message(String.valueOf(number)), stage.queue(number % 2));
        }
    }

    public static TreeMap<Integer, List<String>> byQueue(List<Inbox.Delivery> deliveries) {
        var bodies = new TreeMap<Integer, List<String>>();
        deliveries.forEach(it -> bodies.computeIfAbsent(it.message().getQueueId(), id -> new ArrayList<>()).add(it.body()));
        return bodies;
    }

    static void namespaces(Stage stage) throws Exception {
        fill(stage, "east");
        var producer = fill(stage, "west");
        var consumer = new DefaultMQPushConsumer(stage.topic);
        consumer.setNamespace("west");
        consumer.setMaxReconsumeTimes(1);
        var inbox = Stage.listen(stage.subscribe(consumer, MessageSelector.byTag("*")));
        stage.note("a consumer in west gets %s", inbox.untilEnd());
        producer.send(stage.message("poison"));
        var retry = inbox.take(2).get(1);
        stage.note("its retry %d comes from %s", retry.retries(), retry.message().getProperty("REAL_TOPIC"));
    }

    private static DefaultMQProducer fill(Stage stage, String namespace) throws Exception {
        var producer = new DefaultMQProducer(stage.topic);
        producer.setNamespace(namespace);
        stage.open(producer, 1).send(stage.message("for " + namespace));
        producer.send(stage.message("end"));
        String stored = namespace + "%" + stage.topic;
        stage.note("%s holds %s", stored, Stage.bodies(stage.read(stored, 2)));
        return producer;
    }
}
