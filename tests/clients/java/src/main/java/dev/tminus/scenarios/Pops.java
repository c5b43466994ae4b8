package dev.tminus.scenarios;

import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageRequestMode;

/** Consumers that leave rebalancing to the broker: they pull the queues that it assigns, or they pop. */
final class Pops {
    private Pops() {}

    static void assigned(Stage stage) throws Exception {
        var producer = stage.open(new DefaultMQProducer(stage.topic), 4);
        var first = stage.member();
        first.setClientRebalance(false);
        var firstInbox = Stage.listen(first);
        Groups.sendToEachQueue(stage, producer, "alone");
        stage.note("alone, the first member reads queues %s", Groups.queuesRead(firstInbox, "alone", 4));

        var second = stage.member();
        second.setClientRebalance(false);
        var secondInbox = Stage.listen(second);
        Stage.await("two queues each", () -> Groups.held(stage, first).size() == 2 && Groups.held(stage, second).size() == 2);
        Groups.sendToEachQueue(stage, producer, "shared");
        stage.note("with a second, it reads %s and the second %s",
            Groups.queuesRead(firstInbox, "shared", 2), Groups.queuesRead(secondInbox, "shared", 2));
    }

    static void pushConsumer(Stage stage) throws Exception {
        var producer = stage.open();
        var popper = new Popper(stage, producer);
        popper.setMode(MessageRequestMode.POP);
        var consumer = stage.subscribe(new DefaultMQPushConsumer(stage.topic), MessageSelector.byTag("wanted"));
        consumer.setClientRebalance(false);
        var inbox = Stage.listen(consumer);

        producer.send(tagged(stage, "other", "unwanted"));
        producer.send(tagged(stage, "wanted", Sends.REPETITIVE));
        MessageExt large = inbox.next().message();
        stage.note("a compressed body arrives whole: %b, with a receipt handle: %b",
            Stage.body(large).equals(Sends.REPETITIVE), large.getProperty(MessageConst.PROPERTY_POP_CK) != null);

        Message later = tagged(stage, "wanted", "later");
        later.setDelayTimeLevel(1);
        long sentMs = System.currentTimeMillis();
        producer.send(later);
        var delayed = inbox.next();
        stage.note("%s is not early: %b", delayed.body(), delayed.atMs() - sentMs >= 1000);

        // The client itself chooses the 10 s before a first retry.
        String id = producer.send(tagged(stage, "wanted", "poison")).getMsgId();
        for (var delivery : inbox.take(2)) {
            MessageExt message = delivery.message();
            stage.note("%s comes on %s after %d retries, with the tag %s, the keys %s and the same id: %b", delivery.body(),
                message.getTopic(), delivery.retries(), message.getTags(), message.getKeys(), message.getMsgId().equals(id));
        }

        popper.setMode(MessageRequestMode.PULL);
        // This rebalances before it returns.
        consumer.resume();
        Stage.await("a queue to pull", () -> Groups.held(stage, consumer).size() == 1);
        producer.send(tagged(stage, "wanted", "pulled"));
        // A pop that was waiting can take the message too, and the consumer then drops that copy.
        var pulled = inbox.next();
        while (!pulled.body().equals("pulled")) {
            pulled = inbox.next();
        }
        stage.note("back in PULL mode, a message has a receipt handle: %b", Popper.handle(pulled.message()) != null);
    }

    private static Message tagged(Stage stage, String tag, String body) {
        return new Message(stage.topic, tag, "order-1", Stage.bytes(body));
    }

    /** A message that was acknowledged would come back before the one that is hidden for longest. */
    static void handles(Stage stage) throws Exception {
        var producer = stage.open();
        var popper = new Popper(stage, producer);
        var messages = new ArrayList<Message>();
        for (String body : List.of("acked", "batch-1", "batch-2", "changed", "unwanted", "forgotten")) {
            Message message = stage.message(body);
            message.putUserProperty("wanted", String.valueOf(!body.equals("unwanted")));
            messages.add(message);
        }
        producer.send(messages);
        List<MessageExt> got = popper.pop("wanted = TRUE", 5, 6000);
        stage.note("a filtered pop gets %s", Stage.bodies(got));
        stage.note("an acknowledgement is %s", popper.ack(Popper.handle(got.get(0))));
        stage.note("one for two messages is %s", popper.ackAll(got.subList(1, 3)));
        popper.hide(Popper.handle(got.get(3)), 1000);

        MessageExt again = popper.pop("wanted = TRUE", 1, 3000).get(0);
        stage.note("hidden for a shorter time, %s comes first, after %d retries", Stage.body(again), again.getReconsumeTimes());
        stage.note("an acknowledgement with the handle from a change is %s", popper.ack(popper.hide(Popper.handle(again), 2000)));
        MessageExt last = popper.pop("wanted = TRUE", 1, 60_000).get(0);
        stage.note("the next to come back is %s, after %d retries", Stage.body(last), last.getReconsumeTimes());

        String copies = stage.topic + "-copies";
        Stage.create(producer, copies, 1);
        last.setTopic(copies);
        producer.send(last);
        stage.note("sent on, it keeps its receipt handle: %b", Popper.handle(stage.read(copies, 1).get(0)) != null);
        stage.note("a pop with a bad filter is %s", Stage.outcome(() -> popper.pop("wanted > 'x'", 1, 60_000)));
    }
}
