package dev.tminus.scenarios;

import java.util.List;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;

/** A producer that waits for its consumer's answer. */
final class Replies {
    private Replies() {}

    static void requestReply(Stage stage) throws Exception {
        var replier = stage.open();
        var consumer = stage.member();
        consumer.registerMessageListener((MessageListenerConcurrently) (requests, context) -> {
            try {
                if (!Stage.body(requests.get(0)).equals(Stage.OPENER)) {
                    Message reply = MessageUtil.createReplyMessage(requests.get(0), requests.get(0).getBody());
                    reply.putUserProperty("by", "the replier");
                    replier.send(reply);
                }
                return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            } catch (Exception e) {
                e.printStackTrace();
                return ConsumeConcurrentlyStatus.RECONSUME_LATER;
            }
        });
        consumer.start();
        var requester = stage.start(new DefaultMQProducer(stage.topic + "-requester"));
        // The client compresses the second.
        for (String body : List.of("ping", "x".repeat(10_000))) {
            Message reply = requester.request(stage.message(body), Stage.PATIENCE_MS);
            stage.note("%d bytes come back whole: %b, from %s on %s",
                body.length(), Stage.body(reply).equals(body), reply.getProperty("by"), reply.getTopic());
        }
    }
}
