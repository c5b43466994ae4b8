package dev.tminus.driver;

import com.alibaba.fastjson2.JSONObject;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Predicate;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** DefaultMQPushConsumers, each with a connection of its own, by client id. */
final class Consumers {
    private final String nameServer;
    private final Map<String, DefaultMQPushConsumer> running = new HashMap<>();
    private final Map<String, List<Integer>> queueIds = new ConcurrentHashMap<>();
    private int started;

    Consumers(String nameServer) {
        this.nameServer = nameServer;
    }

    /**
     * Starts a member of "group" on "topic", and returns its client id. Optional: "filter", "from",
     * "timestamp", "maxRetries", "version" (to pose as an older client), and for the listener,
     * "orderly", "fail" and "stallMs".
     */
    String start(JSONObject command) throws Exception {
        RPCHook hook = command.containsKey("version") ? new Version(command.getIntValue("version")) : Driver.signer();
        var consumer = new DefaultMQPushConsumer(command.getString("group"), hook);
        consumer.setNamesrvAddr(nameServer);
        consumer.setInstanceName(ProcessHandle.current().pid() + "-" + started++);
        consumer.setMqClientApiTimeout(Driver.TIMEOUT_MS);
        consumer.setAwaitTerminationMillisWhenShutdown(5000);
        consumer.setMaxReconsumeTimes(command.getIntValue("maxRetries", -1));
        String from = "CONSUME_FROM_" + command.getOrDefault("from", "FIRST_OFFSET");
        consumer.setConsumeFromWhere(ConsumeFromWhere.valueOf(from));
        if (command.containsKey("timestamp")) {
            consumer.setConsumeTimestamp(UtilAll.timeMillisToHumanString3(command.getLongValue("timestamp")));
        }
        String topic = command.getString("topic");
        consumer.subscribe(topic, command.getOrDefault("filter", "*").toString());

        String id = consumer.buildMQClientId();
        consumer.setMessageQueueListener((changed, all, mine) -> {
            if (changed.equals(topic)) {
                queueIds.put(id, mine.stream().map(MessageQueue::getQueueId).sorted().toList());
            }
        });
        Predicate<List<MessageExt>> handle = messages -> {
            messages.forEach(message -> report(id, message));
            try {
                Thread.sleep(command.getLongValue("stallMs"));
            } catch (InterruptedException e) {
                Thread.currentThread().interrupt();
            }
            return !command.getBooleanValue("fail");
        };
        if (command.getBooleanValue("orderly")) {
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> handle.test(messages)
                ? ConsumeOrderlyStatus.SUCCESS
                : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT);
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> handle.test(messages)
                ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
                : ConsumeConcurrentlyStatus.RECONSUME_LATER);
        }
        consumer.start();
        running.put(id, consumer);
        return id;
    }

    boolean stop(JSONObject command) {
        running.remove(command.getString("client")).shutdown();
        return true;
    }

    List<Integer> assigned(JSONObject command) {
        return queueIds.getOrDefault(command.getString("client"), List.of());
    }

    private static void report(String client, MessageExt message) {
        String text = new String(message.getBody(), StandardCharsets.UTF_8);
        Driver.emit("received", Map.of(
            "client", client,
            "topic", message.getTopic(),
            "body", text.lines().findFirst().orElse(""),
            "id", ((MessageClientExt) message).getOffsetMsgId(),
            "queue", message.getQueueId(),
            "offset", message.getQueueOffset(),
            "retries", message.getReconsumeTimes(),
            "storedAt", message.getStoreTimestamp(),
            "receivedAt", System.currentTimeMillis()));
    }

    private record Version(int ordinal) implements RPCHook {
        @Override
        public void doBeforeRequest(String address, RemotingCommand request) {
            request.setVersion(ordinal);
        }

        @Override
        public void doAfterResponse(String address, RemotingCommand request, RemotingCommand response) {}
    }
}
