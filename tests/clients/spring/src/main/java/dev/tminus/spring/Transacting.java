package dev.tminus.spring;

import static dev.tminus.spring.SpringScenarios.bean;
import static dev.tminus.spring.SpringScenarios.template;

import dev.tminus.scenarios.Stage;
import dev.tminus.scenarios.Transactions;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Locale;
import java.util.Set;
import java.util.concurrent.ConcurrentSkipListSet;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.support.RocketMQHeaders;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

/** A body names what the local transaction returns, and then what a check does. */
@RocketMQTransactionListener
final class Transacting implements RocketMQLocalTransactionListener {
    private final Set<String> checked = new ConcurrentSkipListSet<>();

    @Override
    @SuppressWarnings("rawtypes") // As the interface has it.
    public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object argument) {
        return state(body(message), 0);
    }

    @Override
    @SuppressWarnings("rawtypes")
    public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
        if ("spring-transactions".equals(message.getHeaders().get(RocketMQHeaders.PREFIX + RocketMQHeaders.TOPIC))) {
            checked.add(body(message));
        }
        return state(body(message), 1);
    }

    private static String body(Message<?> message) {
        return new String((byte[]) message.getPayload(), StandardCharsets.UTF_8);
    }

    private static RocketMQLocalTransactionState state(String body, int word) {
        return RocketMQLocalTransactionState.valueOf(body.split(" ")[word].toUpperCase(Locale.ROOT));
    }

    @SuppressWarnings("deprecation")
    static void outcomes(Stage stage) throws Exception {
        // A broker learns whom to ask from a heartbeat, and the first left before there was a route.
        template().syncSend(stage.topic, Stage.OPENER);
        Stage.await("a heartbeat", template().getProducer().getDefaultMQProducerImpl().getMqClientFactory()::sendHeartbeatToAllBrokerWithLock);
        var ids = new ArrayList<String>();
        for (String body : Transactions.BODIES) {
            ids.add(template().sendMessageInTransaction(stage.topic, MessageBuilder.withPayload(body).build(), null).getMsgId());
        }
        var inbox = bean(Listeners.Transactions.class);
        Transactions.noteCommitted(stage, ids, inbox);
        var checked = bean(Transacting.class).checked;
        Stage.await("two checks", () -> checked.size() >= 2);
        stage.note("the broker asked about %s", checked);
        template().syncSend(stage.topic, "end");
        stage.note("the others that arrive are %s", inbox.untilEnd());
    }

    /** The template drops a timer's header, so this uses its producer. */
    static void delayed(Stage stage) throws Exception {
        long dueMs = System.currentTimeMillis() + 2000;
        var message = stage.message("commit commit");
        message.setDelayTimeSec(2);
        stage.note("commit commit with a timer is %s", Stage.outcome(() -> template().getProducer().sendMessageInTransaction(message, null)));
        template().syncSendDelayTimeSeconds(stage.topic, "end", 5);
        Transactions.noteDelayed(stage, dueMs, bean(Listeners.DelayedTransactions.class));
    }
}
