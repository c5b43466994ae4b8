package dev.tminus.scenarios;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.AckCallback;
import org.apache.rocketmq.client.consumer.AckResult;
import org.apache.rocketmq.client.consumer.AckStatus;
import org.apache.rocketmq.client.consumer.PopCallback;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.constant.ConsumeInitMode;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageRequestMode;
import org.apache.rocketmq.remoting.protocol.header.AckMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ChangeInvisibleTimeRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ExtraInfoUtil;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;

/** POP's requests for the stage's topic and group, made one by one through the client's own API. */
final class Popper {
    private static final String BROKER_NAME = "broker-a";

    private static final class Answer<T> extends CompletableFuture<T> {
        T await() throws Exception {
            return get(Stage.PATIENCE_MS, TimeUnit.MILLISECONDS);
        }
    }

    private interface Request {
        void send(AckCallback callback) throws Exception;
    }

    private final String name;
    private final MQClientAPIImpl api;
    private final String address;

    @SuppressWarnings("deprecation")
    Popper(Stage stage, DefaultMQProducer producer) {
        var client = producer.getDefaultMQProducerImpl().getMqClientFactory();
        name = stage.topic;
        api = client.getMQClientAPIImpl();
        address = client.findBrokerAddressInPublish(BROKER_NAME);
    }

    static String handle(MessageExt message) {
        return message.getProperty(MessageConst.PROPERTY_POP_CK);
    }

    void setMode(MessageRequestMode mode) throws Exception {
        api.setMessageRequestMode(address, name, name, mode, 8, Stage.PATIENCE_MS);
    }

    /** Pops with an SQL92 filter until it has this many messages. */
    List<MessageExt> pop(String filter, int count, long invisibleMs) throws Exception {
        var messages = new ArrayList<MessageExt>();
        Stage.await(count + " popped messages", () -> {
            var header = new PopMessageRequestHeader();
            header.setConsumerGroup(name);
            header.setTopic(name);
            header.setQueueId(-1);
            header.setMaxMsgNums(count - messages.size());
            header.setInvisibleTime(invisibleMs);
            header.setInitMode(ConsumeInitMode.MIN);
            header.setExpType("SQL92");
            header.setExp(filter);
            header.setPollTime(1000);
            header.setBornTime(System.currentTimeMillis());
            var answer = new Answer<PopResult>();
            api.popMessageAsync(BROKER_NAME, address, header, Stage.PATIENCE_MS, new PopCallback() {
                @Override
                public void onSuccess(PopResult result) {
                    answer.complete(result);
                }

                @Override
                public void onException(Throwable e) {
                    answer.completeExceptionally(e);
                }
            });
            List<MessageExt> found = answer.await().getMsgFoundList();
            messages.addAll(found == null ? List.of() : found);
            return messages.size() >= count;
        });
        return messages;
    }

    AckStatus ack(String handle) throws Exception {
        String[] parts = ExtraInfoUtil.split(handle);
        var header = new AckMessageRequestHeader();
        header.setConsumerGroup(name);
        header.setTopic(ExtraInfoUtil.getRealTopic(parts, name, name));
        header.setQueueId(ExtraInfoUtil.getQueueId(parts));
        header.setOffset(ExtraInfoUtil.getQueueOffset(parts));
        header.setExtraInfo(handle);
        return call(callback -> api.ackMessageAsync(address, Stage.PATIENCE_MS, callback, header)).getStatus();
    }

    AckStatus ackAll(List<MessageExt> messages) throws Exception {
        var handles = messages.stream().map(Popper::handle).toList();
        return call(callback -> api.batchAckMessageAsync(address, Stage.PATIENCE_MS, callback, name, name, handles)).getStatus();
    }

    /** Changes a message's invisible time, and returns its new receipt handle. */
    String hide(String handle, long invisibleMs) throws Exception {
        String[] parts = ExtraInfoUtil.split(handle);
        var header = new ChangeInvisibleTimeRequestHeader();
        header.setConsumerGroup(name);
        header.setTopic(ExtraInfoUtil.getRealTopic(parts, name, name));
        header.setQueueId(ExtraInfoUtil.getQueueId(parts));
        header.setOffset(ExtraInfoUtil.getQueueOffset(parts));
        header.setExtraInfo(handle);
        header.setInvisibleTime(invisibleMs);
        return call(callback -> api.changeInvisibleTimeAsync(BROKER_NAME, address, header, Stage.PATIENCE_MS, callback)).getExtraInfo();
    }

    private static AckResult call(Request request) throws Exception {
        var answer = new Answer<AckResult>();
        request.send(new AckCallback() {
            @Override
            public void onSuccess(AckResult result) {
                answer.complete(result);
            }

            @Override
            public void onException(Throwable e) {
                answer.completeExceptionally(e);
            }
        });
        return answer.await();
    }
}
