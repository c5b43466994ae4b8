package dev.tminus.probe;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.MQVersion;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * The failover benchmark's Java clients; tests/bench/failover/src/probe.rs gives the commands and events.
 * Unlike the driver it changes no setting, and uses only what clients 4.9 and 5 have in common.
 */
public final class Probe {
    private static final AtomicLong NUMBERS = new AtomicLong();

    private Probe() {}

    public static void main(String[] args) {
        Map<String, AutoCloseable> running = new HashMap<>();
        try (var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))) {
            String version = MQVersion.getVersionDesc(MQVersion.CURRENT_VERSION);
            System.out.println("done Java " + version.substring(1).replace('_', '.'));
            for (String line; (line = input.readLine()) != null; ) {
                String[] words = line.split(" ");
                String name = words[1];
                switch (words[0]) {
                    case "produce" -> running.put(name, produce(args[0], name, words[2], Long.parseLong(args[1])));
                    case "consume" -> running.put(name, consume(args[0], name, words[2]));
                    case "stop" -> running.remove(name).close();
                    default -> throw new IllegalArgumentException("unknown command " + line);
                }
                System.out.println("done " + name);
            }
        } catch (Exception e) {
            e.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
        // The clients' threads would keep the process alive.
        Runtime.getRuntime().halt(0);
    }

    private static AutoCloseable produce(String nameServer, String name, String topic, long restMs) throws Exception {
        var producer = new DefaultMQProducer(name);
        producer.setNamesrvAddr(nameServer);
        producer.start();
        Runnable send = () -> {
            String body = Long.toString(NUMBERS.incrementAndGet());
            try {
                var result = producer.send(new Message(topic, body.getBytes(StandardCharsets.UTF_8)));
                emit(result.getSendStatus() == SendStatus.SEND_OK ? "acked" : "failed", name, body);
            } catch (Exception e) {
                emit("failed", name, (e + "; caused by " + e.getCause()).replace('\n', ' '));
            }
        };
        send.run();
        var sender = Executors.newSingleThreadScheduledExecutor();
        sender.scheduleWithFixedDelay(send, restMs, restMs, TimeUnit.MILLISECONDS);
        return () -> {
            sender.shutdown();
            sender.awaitTermination(1, TimeUnit.MINUTES);
            producer.shutdown();
        };
    }

    private static AutoCloseable consume(String nameServer, String name, String topic) throws Exception {
        var consumer = new DefaultMQPushConsumer(name);
        consumer.setNamesrvAddr(nameServer);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            for (MessageExt message : messages) {
                String body = new String(message.getBody(), StandardCharsets.UTF_8);
                emit("received", name, body + " " + message.getQueueId());
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        return consumer::shutdown;
    }

    private static void emit(String event, String name, String detail) {
        System.out.println(event + " " + name + " " + System.currentTimeMillis() + " " + detail);
    }
}
