package dev.tminus.admin;

import static dev.tminus.admin.Clients.PATIENCE_MS;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.ResponseCode;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/**
 * One scenario's topic, group and transcript. A value that differs from run to run is given a name,
 * which replaces exactly that value, so a wrong id, address or time still shows.
 */
final class Stage {
    final Clients clients;
    final DefaultMQAdminExt admin;
    final String topic;
    final String group;
    final List<String> transcript = new ArrayList<>();
    private final Map<String, String> names = new LinkedHashMap<>();

    Stage(Clients clients, String topic) {
        this.clients = clients;
        this.topic = topic;
        admin = clients.admin;
        group = topic + "-group";
        name(clients.broker, "broker");
    }

    void name(Object value, String name) {
        names.put(value.toString(), "<" + name + ">");
    }

    void note(String line) {
        for (var name : names.entrySet()) {
            line = line.replace(name.getKey(), name.getValue());
        }
        transcript.add(line);
    }

    /** TOPIC, GROUP, CLUSTER and BROKER in the command line stand for this stage's. */
    Output mqadmin(String format, Object... values) throws InterruptedException {
        String command = format.replaceAll("\\bTOPIC\\b", topic).replaceAll("\\bGROUP\\b", group)
            .replace("CLUSTER", clients.cluster).replace("BROKER", clients.broker).formatted(values);
        return new Output(this, command, Mqadmin.run(command + " -n " + clients.nameServer));
    }

    void createTopic(int queues) throws Exception {
        admin.createAndUpdateTopicConfig(clients.broker, new TopicConfig(topic, queues, queues, 6));
        awaitRoute(topic, queues, 6);
    }

    /** Apache's name server hears of a change a moment after the broker has answered. */
    void awaitRoute(String routed, int readQueues, int perm) throws Exception {
        await("the route of " + routed, () -> {
            var queues = admin.examineTopicRouteInfo(routed).getQueueDatas().get(0);
            return queues.getReadQueueNums() == readQueues && queues.getPerm() == perm;
        });
    }

    boolean hasRoute(String routed) throws Exception {
        try {
            admin.examineTopicRouteInfo(routed);
            return true;
        } catch (MQClientException e) {
            if (e.getResponseCode() != ResponseCode.TOPIC_NOT_EXIST) {
                throw e;
            }
            return false;
        }
    }

    MessageQueue queue(int id) {
        return new MessageQueue(topic, clients.brokerName, id);
    }

    Message message(String body) {
        return new Message(topic, body.getBytes(UTF_8));
    }

    static String body(Message message) {
        return new String(message.getBody(), UTF_8);
    }

    MessageClientExt send(int queue, String body) throws Exception {
        return send(queue, message(body));
    }

    /** Returns the stored message, whose ids and time are from now on named after its body. */
    MessageClientExt send(int queue, Message message) throws Exception {
        long before = System.currentTimeMillis();
        var result = clients.producer.send(message, queue(queue));
        long after = System.currentTimeMillis();
        var stored = (MessageClientExt) Clients.instanceOf(admin).getMQAdminImpl().viewMessage(topic, result.getOffsetMsgId());
        long time = stored.getStoreTimestamp();
        if (time < before || time > after) {
            note(body(message) + " was sent from " + before + " to " + after + " but stored at " + time);
        }
        name(result.getMsgId(), "id of " + body(message));
        name(result.getOffsetMsgId(), "offset id of " + body(message));
        name(time, "time of " + body(message));
        name(UtilAll.timeMillisToHumanString2(time), "time of " + body(message));
        // So that a time picks out one message.
        while (System.currentTimeMillis() <= time + 1) {
            Thread.sleep(1);
        }
        return stored;
    }

    /** A refusal counts as "not yet". */
    static void await(String what, Callable<Boolean> condition) throws Exception {
        Exception refusal = null;
        for (long end = System.currentTimeMillis() + PATIENCE_MS; System.currentTimeMillis() < end; Thread.sleep(100)) {
            try {
                if (condition.call()) {
                    return;
                }
            } catch (MQClientException | MQBrokerException e) {
                refusal = e;
            }
        }
        throw new IllegalStateException("gave up waiting for " + what, refusal);
    }
}
