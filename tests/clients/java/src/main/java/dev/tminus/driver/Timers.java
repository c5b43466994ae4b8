package dev.tminus.driver;

import com.alibaba.fastjson2.JSONObject;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.Objects;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;

/** A producer's timers, recalls and user properties. It keeps the client's default retries. */
final class Timers {
    private final DefaultMQProducer producer = new DefaultMQProducer("timers", Driver.signer());

    Timers(String nameServer) throws Exception {
        producer.setNamesrvAddr(nameServer);
        producer.setSendMsgTimeout(20_000);
        producer.start();
    }

    /** Sends "body" to "topic", with the body as its key. The same message is sent "tries" times. Each other field names a setter. */
    Map<String, Object> send(JSONObject command) throws Exception {
        String body = command.getString("body");
        var message = new Message(command.getString("topic"), null, body, (body + "\n").getBytes(StandardCharsets.UTF_8));
        for (String field : command.keySet()) {
            switch (field) {
                case "do", "topic", "body", "tries" -> { }
                case "setDelayTimeLevel" -> message.setDelayTimeLevel(command.getIntValue(field));
                case "setDelayTimeSec" -> message.setDelayTimeSec(command.getLongValue(field));
                case "setDelayTimeMs" -> message.setDelayTimeMs(command.getLongValue(field));
                case "setDeliverTimeMs" -> message.setDeliverTimeMs(command.getLongValue(field));
                default -> message.putUserProperty(field, command.getString(field));
            }
        }
        long sentAt = System.currentTimeMillis();
        SendResult result = producer.send(message);
        for (int tries = 1; tries < command.getIntValue("tries"); tries++) {
            result = producer.send(message);
        }
        return Map.of(
                "body", body,
                "id", result.getOffsetMsgId(),
                "sentAt", sentAt,
                "ackedAt", System.currentTimeMillis(),
                "uniqueKey", result.getMsgId(),
                "handle", Objects.toString(result.getRecallHandle(), ""));
    }

    /** Looks up the delivered message with the key "body", as a handler gets it, and sends it on with a new time. */
    @SuppressWarnings("deprecation")
    String resend(JSONObject command) throws Exception {
        String topic = command.getString("topic");
        Message message = producer.queryMessage(topic, command.getString("body"), 1, 0, Long.MAX_VALUE).getMessageList().get(0);
        String asked = message.getDelayTimeLevel() + " " + message.getDelayTimeSec();
        message.setDeliverTimeMs(command.getLongValue("setDeliverTimeMs"));
        producer.send(message);
        return asked;
    }

    String recall(JSONObject command) throws Exception {
        return producer.recallMessage(command.getString("topic"), command.getString("handle"));
    }
}
