package dev.tminus.scenarios;

import java.util.HashMap;
import java.util.List;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageConst;

/** The program java-5: the common scenarios, and what only the newer client can do. */
public final class Java5Scenarios {
    private Java5Scenarios() {}

    public static void main(String[] args) {
        var scenarios = new HashMap<>(Scenarios.COMMON);
        scenarios.put("assigned", Pops::assigned);
        scenarios.put("compression", Java5Scenarios::codecs);
        scenarios.put("pop", Pops::pushConsumer);
        scenarios.put("pop-handles", Pops::handles);
        scenarios.put("recall", Recalls::recall);
        scenarios.put("timers", Java5Scenarios::timerSetters);
        scenarios.put("unsupported", Java5Scenarios::unsupported);
        if (!"apache".equals(System.getenv("BROKER"))) {
            scenarios.put("changed-filter", Changes::filter);
            scenarios.put("changed-topic", Changes::topicMadeAgain);
        }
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

    private static void unsupported(Stage stage) throws Exception {
        var producer = stage.open();
        Message urgent = stage.message("urgent");
        urgent.setPriority(1);
        stage.note("a priority is %s", Stage.outcome(() -> producer.send(urgent)));
        Message lite = stage.message("lite");
        MessageAccessor.putProperty(lite, MessageConst.PROPERTY_LITE_TOPIC, "session-1");
        stage.note("a lite topic is %s", Stage.outcome(() -> producer.send(lite)));
        Message dispatched = stage.message("dispatched");
        MessageAccessor.putProperty(dispatched, MessageConst.PROPERTY_INNER_MULTI_DISPATCH, "%LMQ%session-1");
        stage.note("a light message queue is %s", Stage.outcome(() -> producer.send(dispatched)));
        Message tombstone = stage.message("tombstone");
        tombstone.setDelayTimeSec(3600);
        MessageAccessor.putProperty(tombstone, MessageConst.PROPERTY_TIMER_DEL_UNIQKEY, "an-id");
        stage.note("deleting a timer by property is %s", Stage.outcome(() -> producer.send(tombstone)));
    }
}
