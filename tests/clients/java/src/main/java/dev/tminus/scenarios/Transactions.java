package dev.tminus.scenarios;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;

/** A body names what the local transaction returns, and then what a check does. */
public final class Transactions implements TransactionListener {
    public static final List<String> BODIES = List.of("rollback commit", "unknown rollback", "unknown commit", "commit rollback");

    private final Set<String> checked = ConcurrentHashMap.newKeySet();

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
        return state(Stage.body(message).split(" ")[0]);
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        checked.add(Stage.body(message));
        return state(Stage.body(message).split(" ")[1]);
    }

    private static LocalTransactionState state(String word) {
        return switch (word) {
            case "commit" -> LocalTransactionState.COMMIT_MESSAGE;
            case "rollback" -> LocalTransactionState.ROLLBACK_MESSAGE;
            default -> LocalTransactionState.UNKNOW;
        };
    }

    private TransactionMQProducer open(Stage stage) throws Exception {
        var producer = new TransactionMQProducer(stage.topic);
        producer.setTransactionListener(this);
        return stage.open(producer, 1);
    }

    static void outcomes(Stage stage) throws Exception {
        var listener = new Transactions();
        var producer = listener.open(stage);
        var inbox = Stage.listen(stage.member());
        var ids = new ArrayList<String>();
        for (String body : BODIES) {
            ids.add(producer.sendMessageInTransaction(stage.message(body), null).getMsgId());
        }
        noteCommitted(stage, ids, inbox);
        Stage.await("two checks", () -> listener.checked.size() >= 2);
        stage.note("the broker asked about %s", new TreeSet<>(listener.checked));
        producer.send(stage.message("end"));
        stage.note("the others that arrive are %s", inbox.untilEnd());
    }

    public static void noteCommitted(Stage stage, List<String> ids, Inbox inbox) throws InterruptedException {
        for (var delivery : inbox.take(2).stream().sorted(Comparator.comparing(Inbox.Delivery::body)).toList()) {
            MessageExt got = delivery.message();
            stage.note("%s is send %d of group %s, and has a count of checks: %b", delivery.body(),
                ids.indexOf(got.getMsgId()), got.getProperty("PGROUP"), got.getProperty("TRANSACTION_CHECK_TIMES") != null);
        }
    }

    static void delayed(Stage stage) throws Exception {
        var producer = new Transactions().open(stage);
        var inbox = Stage.listen(stage.member());
        long dueMs = System.currentTimeMillis() + 2000;
        for (String body : List.of("rollback rollback", "commit commit")) {
            Message message = timed(stage, body, 2000);
            stage.note("%s with a timer is %s", body, Stage.outcome(() -> producer.sendMessageInTransaction(message, null)));
        }
        producer.send(timed(stage, "end", 5000));
        noteDelayed(stage, dueMs, inbox);
    }

    public static void noteDelayed(Stage stage, long dueMs, Inbox inbox) throws InterruptedException {
        var arrivals = new ArrayList<String>();
        for (var next = inbox.next(); !next.body().equals("end"); next = inbox.next()) {
            arrivals.add(next.body() + (next.message().getStoreTimestamp() < dueMs ? ", early" : ", not early"));
        }
        stage.note("before a later timer there arrives %s", arrivals);
    }

    private static Message timed(Stage stage, String body, long delayMs) {
        Message message = stage.message(body);
        MessageAccessor.putProperty(message, "TIMER_DELAY_MS", String.valueOf(delayMs));
        return message;
    }
}
