package dev.tminus.admin;

import static dev.tminus.admin.Clients.PATIENCE_MS;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RequestCode;
import org.apache.rocketmq.remoting.protocol.header.ConsumerSendMsgBackRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.UpdateConsumerOffsetRequestHeader;

/** A consumer in the stage's group that does only what it is told, so that counts are exact. */
@SuppressWarnings("deprecation")
final class Puller {
    private final Stage stage;
    private final DefaultMQPullConsumer consumer;

    Puller(Stage stage) throws Exception {
        this.stage = stage;
        consumer = stage.clients.connect(new DefaultMQPullConsumer(stage.group), stage.topic + "-puller");
        consumer.setConsumerPullTimeoutMillis(PATIENCE_MS);
        consumer.start();
    }

    /** The bodies, or the refusal. */
    String pull(int queue, long offset, int most) throws Exception {
        try {
            List<MessageExt> found = consumer.pull(stage.queue(queue), "*", offset, most).getMsgFoundList();
            return found == null ? "nothing" : found.stream().map(Stage::body).toList().toString();
        } catch (MQBrokerException e) {
            return "code " + e.getResponseCode();
        }
    }

    void commit(int queueId, long offset) throws Exception {
        MessageQueue queue = stage.queue(queueId);
        var header = new UpdateConsumerOffsetRequestHeader();
        header.setConsumerGroup(stage.group);
        header.setTopic(queue.getTopic());
        header.setQueueId(queue.getQueueId());
        header.setCommitOffset(offset);
        Clients.instanceOf(consumer).getMQClientAPIImpl().updateConsumerOffset(stage.clients.broker, header, PATIENCE_MS);
    }

    /** The group's retryMaxTimes counts only when "limit" is null. The stock consumers always send one. */
    void sendBack(MessageExt message, Integer limit) throws Exception {
        var header = new ConsumerSendMsgBackRequestHeader();
        header.setGroup(stage.group);
        header.setOriginTopic(message.getTopic());
        header.setOriginMsgId(message.getMsgId());
        header.setOffset(message.getCommitLogOffset());
        header.setDelayLevel(0);
        header.setMaxReconsumeTimes(limit);
        var answer = Clients.instanceOf(consumer).getMQClientAPIImpl().getRemotingClient().invokeSync(
            stage.clients.broker, RemotingCommand.createRequestCommand(RequestCode.CONSUMER_SEND_MSG_BACK, header), PATIENCE_MS);
        if (answer.getCode() != 0) {
            throw new MQBrokerException(answer.getCode(), answer.getRemark());
        }
    }

    void stop() {
        consumer.shutdown();
    }
}
