package dev.tminus.scenarios;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.MessageExt;

/** What a listener was given, in order. It fails every message whose body begins with "poison". */
public class Inbox {
    /** Clients change a message after its listener has returned, so the count is copied. */
    public record Delivery(MessageExt message, int retries, long atMs) {
        public String body() {
            return Stage.body(message);
        }
    }

    private final BlockingQueue<Delivery> deliveries = new LinkedBlockingQueue<>();

    protected final boolean accept(MessageExt message) {
        var delivery = new Delivery(message, message.getReconsumeTimes(), System.currentTimeMillis());
        if (!delivery.body().equals(Stage.OPENER)) {
            deliveries.add(delivery);
        }
        return !delivery.body().startsWith("poison");
    }

    final MessageListenerConcurrently concurrently() {
        return (List<MessageExt> messages, ConsumeConcurrentlyContext context) -> {
            if (Stage.body(messages.get(0)).equals("poison for good")) {
                context.setDelayLevelWhenNextConsume(-1);
            }
            return accept(messages.get(0))
                ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS : ConsumeConcurrentlyStatus.RECONSUME_LATER;
        };
    }

    final MessageListenerOrderly orderly() {
        return (messages, context) -> accept(messages.get(0))
            ? ConsumeOrderlyStatus.SUCCESS : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
    }

    public final Delivery next() throws InterruptedException {
        Delivery next = deliveries.poll(Stage.PATIENCE_MS, TimeUnit.MILLISECONDS);
        if (next == null) {
            throw new IllegalStateException("nothing came");
        }
        return next;
    }

    public final List<Delivery> take(int count) throws InterruptedException {
        var taken = new ArrayList<Delivery>();
        while (taken.size() < count) {
            taken.add(next());
        }
        return taken;
    }

    /** The bodies that come before "end". */
    public final List<String> untilEnd() throws InterruptedException {
        var bodies = new ArrayList<String>();
        for (String body = next().body(); !body.equals("end"); body = next().body()) {
            bodies.add(body);
        }
        return bodies;
    }
}
