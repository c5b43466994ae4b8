package dev.tminus.admin;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.rocketmq.common.message.MessageClientExt;

/** The commands that send, find and print messages. */
final class MessageCommands {
    private static final String BODY_PATH = "Message Body Path:";

    private MessageCommands() {}

    static void queries(Stage stage) throws Exception {
        stage.createTopic(2);
        var a = send(stage, 0, "a", "red", "order-1 shared");
        var b = send(stage, 0, "b", "blue", "order-2 shared");
        var c = send(stage, 0, "c", "red", "order-3 shared");
        send(stage, 1, "d", "green", "order-4");
        awaitIndexed(stage, "order-4");

        byKey(stage, "-k order-4");
        byKey(stage, "-k shared");
        byKey(stage, "-k shared -m 2");
        // Apache's index keeps times only to the second.
        long earlier = a.getStoreTimestamp() - 60_000;
        long later = c.getStoreTimestamp() + 60_000;
        stage.name(earlier, "a minute before");
        stage.name(later, "a minute after");
        byKey(stage, "-k order-2 -b " + earlier + " -e " + later);
        byKey(stage, "-k order-2 -e " + earlier);
        byKey(stage, "-k order-2 -b " + later);
        byKey(stage, "-k order");
        print(stage, "-t TOPIC");
        print(stage, "-t TOPIC -s blue||green");
        print(stage, "-t TOPIC -b " + b.getStoreTimestamp());

        var member = new Member(stage, stage.group, "one", "red");
        stage.note("the consumer gets " + member.receiveThrough("c"));
        member.awaitCommitted(0, 3);
        details(stage, a, stage.mqadmin("queryMsgById -t TOPIC -i %s", a.getOffsetMsgId()));
        details(stage, b, stage.mqadmin("queryMsgByUniqueKey -t TOPIC -i %s", b.getMsgId()));
        details(stage, c, stage.mqadmin("queryMsgByOffset -t TOPIC -b %s -i 0 -o 2", stage.clients.brokerName));

        stage.mqadmin("queryMsgById -t TOPIC -i %s -g GROUP -d %s", a.getOffsetMsgId(), member.id)
            .replace("spentTimeMills=\\d+", "spentTimeMills=N").show();
        stage.note("the consumer gets " + member.receiveThrough("a"));
        member.stop();
        stage.mqadmin("queryMsgById -t TOPIC -i %s -g GROUP -d %s", a.getOffsetMsgId(), member.id).show();
    }

    static void sending(Stage stage) throws Exception {
        stage.createTopic(2);
        Output sent = stage.mqadmin("sendMessage -t TOPIC -p hello -k order-1 -c green -b %s -i 1", stage.clients.brokerName);
        String id = sent.after(stage.clients.brokerName + " 1 SEND_OK");
        stage.name(id, "id");
        sent.show();
        var lookUp = Clients.instanceOf(stage.admin).getMQAdminImpl();
        Stage.await("the index", () -> lookUp.queryMessageByUniqKey(stage.topic, id) != null);
        var stored = lookUp.queryMessageByUniqKey(stage.topic, id);
        stage.note(id + " is " + Stage.body(stored) + " in queue " + stored.getQueueId() + ", with the key "
            + stored.getKeys() + " and the tag " + stored.getTags());
    }

    static void delays(Stage stage) throws Exception {
        stage.createTopic(1);
        for (String body : new String[] {"a", "b", "c"}) {
            var message = stage.message(body);
            message.setKeys("pending-" + body);
            message.setDelayTimeLevel(18);
            stage.name(stage.clients.producer.send(message, stage.queue(0)).getMsgId(), "id of " + body);
        }
        send(stage, 0, "marker", "red", "marker");
        awaitIndexed(stage, "marker");

        // Other programs have messages at these levels too.
        Output status = stage.mqadmin("topicStatus -t SCHEDULE_TOPIC_XXXX");
        status.keep("^\\S+ 17 ").replace("^(\\S+ 17 0) ([3-9]|\\d\\d+)\\b", "$1 <3 or more>")
            .replace("\\d{4}-.*", "<time>").show();
        stage.note("queues: " + status.keep("^" + stage.clients.brokerName).lines().size());
        stage.mqadmin("queryMsgByKey -t TOPIC -k pending-b").keep("^(?!#)").replace("^(\\p{XDigit}+) .*", "$1").show();
        print(stage, "-t TOPIC");
    }

    static void print(Stage stage, String arguments) throws Exception {
        stage.mqadmin("printMsg " + arguments).keep("^MSGID")
            .replace("^MSGID: (\\S+) .*queueId=(\\d+),.* queueOffset=(\\d+),.* BODY:", "$1 in queue $2 at $3:")
            .replace("^(\\S+) (.*)", "$2, $1").sorted().show();
    }

    private static MessageClientExt send(Stage stage, int queue, String body, String tag, String keys) throws Exception {
        var message = stage.message(body);
        message.setTags(tag);
        message.setKeys(keys);
        message.putUserProperty("note", "about-" + body);
        return stage.send(queue, message);
    }

    /** Apache builds its index a moment after it has answered. */
    private static void awaitIndexed(Stage stage, String key) throws Exception {
        Stage.await("the index", () -> stage.admin.queryMessage(stage.topic, key, 1, 0, Long.MAX_VALUE) != null);
    }

    /** The last column is made by the tool, for paging. */
    private static void byKey(Stage stage, String arguments) throws Exception {
        stage.mqadmin("queryMsgByKey -t TOPIC " + arguments).keep("^(?!#)")
            .replace("^(\\p{XDigit}+) (\\d+) (\\d+) .*", "in queue $2 at $3: $1").sorted().show();
    }

    /** The tool leaves the body in a file. */
    private static void details(Stage stage, MessageClientExt message, Output output) throws IOException {
        output.keep("^(?!Born|" + BODY_PATH + ")")
            .replace("(CommitLog Offset:) " + message.getCommitLogOffset() + "$", "$1 <as in its offset id>")
            .replace("(Properties:) .*(note=[\\w-]+).*", "$1 $2, among others").show();
        Path file = Path.of(output.after(BODY_PATH));
        stage.note("the body's file holds " + Files.readString(file));
        Files.delete(file);
    }
}
