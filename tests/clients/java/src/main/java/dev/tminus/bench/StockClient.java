package dev.tminus.bench;

import java.nio.ByteBuffer;
import java.util.BitSet;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Semaphore;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * The benchmark's run through the stock client: asynchronous sends, then a push consumer that must
 * get each once. Its arguments are a name server, a topic, and the warm-up and the run in milliseconds.
 */
public final class StockClient implements SendCallback {
    private static final int IN_FLIGHT = 256;
    private static final int BODY_BYTES = 128;

    private final Semaphore window = new Semaphore(IN_FLIGHT);
    private final String nameServer;
    private final String topic;
    private int sent;

    private StockClient(String nameServer, String topic) {
        this.nameServer = nameServer;
        this.topic = topic;
    }

    public static void main(String[] args) {
        try {
            var client = new StockClient(args[0], args[1]);
            System.out.println("figure rate " + client.produce(Long.parseLong(args[2]), Long.parseLong(args[3])));
            System.out.println("figure read-rate " + client.consume());
        } catch (Exception e) {
            fail(e);
        }
        // The client's threads would keep the process alive.
        Runtime.getRuntime().halt(0);
    }

    private static void fail(Throwable cause) {
        cause.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    private double produce(long warmUpMs, long runMs) throws Exception {
        var producer = new DefaultMQProducer("stock-producers");
        producer.setNamesrvAddr(nameServer);
        // A retry could store a message twice.
        producer.setSendMsgTimeout(60_000);
        producer.setRetryTimesWhenSendAsyncFailed(0);
        producer.start();
        send(producer, warmUpMs);
        double rate = send(producer, runMs);
        producer.shutdown();
        return rate;
    }

    private double send(DefaultMQProducer producer, long ms) throws Exception {
        long started = System.nanoTime();
        int first = sent;
        while (System.nanoTime() - started < ms * 1_000_000) {
            window.acquire();
            String key = "order-" + Long.toHexString(ThreadLocalRandom.current().nextLong());
            byte[] body = ByteBuffer.allocate(BODY_BYTES).putInt(sent++).array();
            producer.send(new Message(topic, "timeout", key, body), this);
        }
        window.acquire(IN_FLIGHT);
        window.release(IN_FLIGHT);
        return (sent - first) * 1e9 / (System.nanoTime() - started);
    }

    @Override
    public void onSuccess(SendResult result) {
        if (result.getSendStatus() != SendStatus.SEND_OK) {
            fail(new IllegalStateException(result.toString()));
        }
        window.release();
    }

    @Override
    public void onException(Throwable cause) {
        fail(cause);
    }

    /** The first half warms the consumer up, and the second is timed. */
    private double consume() throws Exception {
        var seen = new BitSet(sent);
        var left = new CountDownLatch(sent);
        var halfway = new AtomicLong();
        int half = sent / 2;
        var consumer = new DefaultMQPushConsumer(topic + "-consumers");
        consumer.setNamesrvAddr(nameServer);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        // With the default of one, handing messages to threads would be all that is measured.
        consumer.setConsumeMessageBatchMaxSize(32);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            synchronized (seen) {
                for (MessageExt message : messages) {
                    int number = ByteBuffer.wrap(message.getBody()).getInt();
                    if (number >= sent || seen.get(number)) {
                        fail(new IllegalStateException("message " + number + " is repeated or unknown"));
                    }
                    seen.set(number);
                    left.countDown();
                    if (left.getCount() == half) {
                        halfway.set(System.nanoTime());
                    }
                }
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        if (!left.await(5, TimeUnit.MINUTES)) {
            throw new IllegalStateException(left.getCount() + " acknowledged messages are lost");
        }
        return half * 1e9 / (System.nanoTime() - halfway.get());
    }
}
