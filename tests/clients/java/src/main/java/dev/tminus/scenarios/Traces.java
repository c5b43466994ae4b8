package dev.tminus.scenarios;

import java.util.List;
import java.util.TreeSet;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.trace.TraceContext;
import org.apache.rocketmq.client.trace.TraceDataEncoder;
import org.apache.rocketmq.client.trace.TraceType;
import org.apache.rocketmq.common.message.MessageExt;

/** Clients write their traces to the broker's trace topic, if its answers allow that. */
public final class Traces {
    private Traces() {}

    static void trace(Stage stage) throws Exception {
        var producer = stage.open(new DefaultMQProducer(stage.topic, true, null), 1);
        Stage.listen(stage.subscribe(new DefaultMQPushConsumer(stage.topic, true, null), MessageSelector.byTag("*")));
        note(stage, producer.send(stage.message("traced")));
    }

    public static void note(Stage stage, SendResult sent) throws Exception {
        var stored = stage.read("RMQ_SYS_TRACE_TOPIC", messages -> steps(messages, sent).size() >= 3);
        steps(stored, sent).forEach(step -> stage.note("%s", step));
    }

    private static TreeSet<String> steps(List<MessageExt> stored, SendResult sent) {
        var steps = new TreeSet<String>();
        for (String body : Stage.bodies(stored)) {
            if (body.contains(sent.getMsgId())) {
                TraceDataEncoder.decoderFromTraceDataString(body).stream()
                    .filter(step -> step.getTraceBeans().get(0).getMsgId().equals(sent.getMsgId()))
                    .forEach(step -> steps.add(describe(step, sent)));
            }
        }
        return steps;
    }

    private static String describe(TraceContext step, SendResult sent) {
        TraceType type = step.getTraceType();
        if (type == TraceType.SubAfter) {
            return "SubAfter with success: " + step.isSuccess();
        }
        String who = type + " by " + step.getGroupName() + " in " + step.getRegionId();
        return type != TraceType.Pub ? who
            : who + ", with the offset id: " + step.getTraceBeans().get(0).getOffsetMsgId().equals(sent.getOffsetMsgId());
    }
}
