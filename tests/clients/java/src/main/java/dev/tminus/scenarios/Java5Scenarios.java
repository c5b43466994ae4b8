package dev.tminus.scenarios;

import java.util.HashMap;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.PopCallback;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;

/** The program java-5: the common scenarios, and what only the newer client can do. */
public final class Java5Scenarios {
    private Java5Scenarios() {}

    public static void main(String[] args) {
        var scenarios = new HashMap<>(Scenarios.COMMON);
        scenarios.put("compression", Java5Scenarios::codecs);
        scenarios.put("recall", Recalls::recall);
        scenarios.put("timers", Java5Scenarios::timerSetters);
        scenarios.put("unsupported", Java5Scenarios::unsupported);
        Program.play("java-5", args[0], scenarios);
    }

    private static void codecs(Stage stage) throws Exception {
        var producer = stage.open();
        for (var codec : List.of(CompressionType.ZLIB, CompressionType.LZ4, CompressionType.ZSTD)) {
            producer.setCompressType(codec);
            producer.send(stage.message(Sends.REPETITIVE));
        }
        stage.read(stage.topic, 3).forEach(message -> Sends.noteCompressed(stage, message));
    }

    private static void timerSetters(Stage stage) throws Exception {
        var producer = stage.open();
        var inbox = Stage.listen(stage.member());
        var delays = new Delays(stage);
        delays.send(producer, "seconds", 2000, message -> message.setDelayTimeSec(2));
        delays.send(producer, "milliseconds", 2345, message -> message.setDelayTimeMs(2345));
        delays.send(producer, "a time", 2789, message -> message.setDeliverTimeMs(System.currentTimeMillis() + 2789));
        delays.send(producer, "a past time", 0, message -> message.setDeliverTimeMs(System.currentTimeMillis() - 60_000));
        Delays.noteTimerProperties(stage, delays.noteArrivals(inbox).get("seconds"));
        for (int days : List.of(2, 366, 367)) {
            Message message = stage.message("far");
            message.setDelayTimeSec(days * 86_400L);
            stage.note("%d days is %s", days, Stage.outcome(() -> producer.send(message)));
        }
    }

    /** A push consumer only logs a failed POP request, so those are made through the client's own API. */
    @SuppressWarnings("deprecation")
    private static void unsupported(Stage stage) throws Exception {
        var producer = stage.open();
        Message urgent = stage.message("urgent");
        urgent.setPriority(1);
        stage.note("a priority is %s", Stage.outcome(() -> producer.send(urgent)));
        Message lite = stage.message("lite");
        MessageAccessor.putProperty(lite, MessageConst.PROPERTY_LITE_TOPIC, "session-1");
        stage.note("a lite topic is %s", Stage.outcome(() -> producer.send(lite)));

        var client = producer.getDefaultMQProducerImpl().getMqClientFactory();
        stage.note("rebalancing by the broker is %s", Stage.outcome(
            () -> client.queryAssignment(stage.topic, stage.topic, "AVG", MessageModel.BROADCASTING, Stage.PATIENCE_MS)));
        var pop = new PopMessageRequestHeader();
        pop.setConsumerGroup(stage.topic);
        pop.setTopic(stage.topic);
        pop.setMaxMsgNums(1);
        pop.setInvisibleTime(60_000);
        pop.setBornTime(System.currentTimeMillis());
        var popped = new CompletableFuture<PopResult>();
        client.getMQClientAPIImpl().popMessageAsync(
            "broker-a", client.findBrokerAddressInPublish("broker-a"), pop, Stage.PATIENCE_MS, new PopCallback() {
                @Override
                public void onSuccess(PopResult result) {
                    popped.complete(result);
                }

                @Override
                public void onException(Throwable e) {
                    popped.completeExceptionally(e);
                }
            });
        stage.note("POP is %s", Stage.outcome(() -> popped.get(Stage.PATIENCE_MS, TimeUnit.MILLISECONDS)));
    }
}
