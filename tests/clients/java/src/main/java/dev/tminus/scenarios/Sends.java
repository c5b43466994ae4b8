package dev.tminus.scenarios;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.TreeSet;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;

/** The ways to send, and bodies of every size. */
public final class Sends {
    public static final int LIMIT = 4 << 20;
    public static final String REPETITIVE = "订单 ".repeat(10_000);

    public static final class Callback implements SendCallback {
        private final CompletableFuture<SendResult> result = new CompletableFuture<>();

        @Override
        public void onSuccess(SendResult sent) {
            result.complete(sent);
        }

        @Override
        public void onException(Throwable e) {
            result.completeExceptionally(e);
        }

        public SendResult await() throws Exception {
            return result.get(Stage.PATIENCE_MS, TimeUnit.MILLISECONDS);
        }
    }

    private Sends() {}

    static void kinds(Stage stage) throws Exception {
        var producer = stage.open();
        var inbox = Stage.listen(stage.member());
        SendResult sync = producer.send(labelled(stage, "sync"));
        noteSend(stage, "sync", sync, inbox, 1);
        stage.note("its transaction id is its id: %b", sync.getMsgId().equals(sync.getTransactionId()));
        var callback = new Callback();
        producer.send(labelled(stage, "async"), callback);
        noteSend(stage, "async", callback.await(), inbox, 1);
        var batch = List.of(labelled(stage, "batch-1"), labelled(stage, "batch-2"), labelled(stage, "batch-3"));
        noteSend(stage, "a batch", producer.send(batch), inbox, 3);
        producer.sendOneway(labelled(stage, "one-way"));
        MessageExt last = inbox.next().message();
        noteMessage(stage, last);
        stage.note("its properties are %s", new TreeSet<>(last.getProperties().keySet()));
    }

    private static Message labelled(Stage stage, String body) {
        var message = new Message(stage.topic, "tag-" + body, "key-" + body + " shared", 7, Stage.bytes(body), true);
        message.putUserProperty("city", "杭州");
        return message;
    }

    public static void noteSend(Stage stage, String kind, SendResult result, Inbox inbox, int count) throws Exception {
        var got = inbox.take(count).stream().map(it -> (MessageClientExt) it.message()).toList();
        boolean sameIds = result.getMsgId().equals(String.join(",", got.stream().map(MessageExt::getMsgId).toList()))
            && result.getOffsetMsgId().equals(String.join(",", got.stream().map(MessageClientExt::getOffsetMsgId).toList()));
        stage.note("%s is %s at offset %d, with the ids that the consumer sees: %b",
            kind, result.getSendStatus(), result.getQueueOffset(), sameIds);
        got.forEach(message -> noteMessage(stage, message));
    }

    public static void noteMessage(Stage stage, MessageExt got) {
        stage.note("offset %d is %s, tag %s, keys %s, flag %d, city %s", got.getQueueOffset(), Stage.body(got),
            got.getTags(), got.getKeys(), got.getFlag(), got.getUserProperty("city"));
    }

    static void selectors(Stage stage) throws Exception {
        var producer = stage.open(new DefaultMQProducer(stage.topic), 4);
        var answers = new ArrayList<Integer>();
        for (int key = 0; key < 8; key++) {
            SendResult result = producer.send(stage.message("key-" + key), new SelectMessageQueueByHash(), key);
            answers.add(result.getMessageQueue().getQueueId());
        }
        stage.note("keys 0 to 7 are answered with queues %s", answers);
        producer.send(stage.message("chosen"), stage.queue(2));
        var stored = stage.read(stage.topic, 9);
        for (int id : List.of(0, 1, 2, 3)) {
            stage.note("queue %d holds %s", id, Stage.bodies(stored.stream().filter(it -> it.getQueueId() == id).toList()));
        }
        stage.note("queue 9 of 4 is %s", Stage.outcome(() -> producer.send(stage.message("astray"), stage.queue(9))));
    }

    static void compression(Stage stage) throws Exception {
        stage.open().send(stage.message(REPETITIVE));
        noteCompressed(stage, stage.read(stage.topic, 1).get(0));
    }

    public static void noteCompressed(Stage stage, MessageExt got) {
        stage.note("%d bytes arrive whole: %b, stored in under a tenth of that: %b, with codec %d", got.getBody().length,
            Stage.body(got).equals(REPETITIVE), got.getStoreSize() < got.getBody().length / 10, got.getSysFlag() >> 8 & 7);
    }

    static void large(Stage stage) throws Exception {
        var producer = stage.open();
        var inbox = Stage.listen(stage.member());
        byte[] body = noise(LIMIT);
        stage.note("4 MiB that compression makes larger is %s", Stage.outcome(() -> producer.send(new Message(stage.topic, body))));
        producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
        producer.setMaxMessageSize(2 * LIMIT);
        stage.note("4 MiB and a byte is %s", Stage.outcome(() -> producer.send(new Message(stage.topic, noise(LIMIT + 1)))));
        producer.send(new Message(stage.topic, body));
        MessageExt got = inbox.next().message();
        stage.note("4 MiB arrives whole: %b, at offset %d", Arrays.equals(got.getBody(), body), got.getQueueOffset());
    }

    public static byte[] noise(int length) {
        var bytes = new byte[length];
        new Random(1).nextBytes(bytes);
        return bytes;
    }
}
