package dev.tminus.admin;

import java.util.List;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.message.MessageQueue;

/** The commands about groups and their members. */
final class ConsumerCommands {
    private static final String CLIENT_ADDRESS = " 127\\.0\\.0\\.1:\\d+ ";

    private ConsumerCommands() {}

    static void connections(Stage stage) throws Exception {
        stage.createTopic(2);
        var one = new Member(stage, stage.group, "one", "red || blue");
        var two = new Member(stage, stage.group, "two", "red || blue");
        Stage.await("a queue each", () -> one.queues().equals(List.of(0)) && two.queues().equals(List.of(1)));
        for (String body : List.of("a", "b")) {
            var message = stage.message(body);
            message.setTags("red");
            stage.send(1, message);
        }
        stage.note("two gets " + two.receiveThrough("b"));
        two.awaitCommitted(1, 2);

        connection(stage).sorted().show();
        stage.mqadmin("consumerStatus -g GROUP -i %s", two.id)
            .keep("^PROP_CONSUME_TYPE|Topic: " + stage.topic + "|^" + stage.topic + " \\S+ \\d+ \\d+$")
            .replace("^\\d+ ", "").show();
        stage.mqadmin("consumerProgress").keep("^#|" + stage.group).replace("(CLUSTERING) \\d+", "$1 <rate>").show();
        stage.mqadmin("consumerProgress -g GROUP -t TOPIC -s true").keep("^#|^" + stage.topic)
            .replace(one.id.replaceFirst("@.*", ""), "<client's host>").replace("\\d{4}-.*", "<time>").show();

        two.stop();
        connection(stage).keep("JAVA").show();
        stage.mqadmin("consumerStatus -g GROUP -i %s", two.id).show();
        one.stop();
        connection(stage).show();

        var producer = stage.clients.producer;
        stage.name(producer.buildMQClientId(), "the producer");
        Stage.await("a heartbeat", () -> stage.admin.examineProducerConnectionInfo(producer.getProducerGroup(), stage.topic) != null);
        stage.mqadmin("producerConnection -t TOPIC -g %s", producer.getProducerGroup())
            .replace(CLIENT_ADDRESS, " <address> ").show();
        stage.mqadmin("producerConnection -t TOPIC -g admin-nobody").show();
    }

    static void groups(Stage stage) throws Exception {
        stage.createTopic(1);
        var retried = stage.send(0, "retried");
        var dead = stage.send(0, "dead");
        var spared = stage.send(0, "spared");

        update(stage, "-s false -r 1");
        var puller = new Puller(stage);
        stage.note("a pull gets " + puller.pull(0, 0, 32));
        update(stage, "-s true -r 1");
        stage.note("a pull gets " + puller.pull(0, 0, 32));
        puller.commit(0, 1);

        String retries = MixAll.getRetryTopic(stage.group);
        String deadLetters = MixAll.getDLQTopic(stage.group);
        puller.sendBack(retried, null);
        awaitMessages(stage, retries, 1);
        update(stage, "-r 0");
        puller.sendBack(dead, null);
        puller.sendBack(spared, 16);
        awaitMessages(stage, retries, 2);
        awaitMessages(stage, deadLetters, 1);
        MessageCommands.print(stage, "-t " + retries.replace("%", "%%"));
        MessageCommands.print(stage, "-t " + deadLetters.replace("%", "%%"));

        // Its next heartbeat would make the group again.
        puller.stop();
        stage.mqadmin("deleteSubGroup -c CLUSTER -g GROUP -r true").show();
        Stage.await("the route to go", () -> !stage.hasRoute(deadLetters));
        stage.mqadmin("topicList").keep(stage.group).show();
        stage.note("the broker lists the group: " + (stage.admin.examineSubscriptionGroupConfig(stage.clients.broker, stage.group) != null));
        stage.note("groups with offsets: " + stage.admin.queryTopicConsumeByWho(stage.topic).getGroupList());
        stage.mqadmin("deleteSubGroup -c CLUSTER -g GROUP").show();
        stage.mqadmin("updateSubGroup -b BROKER -g GROUP -q 0").keep("^create").show();
    }

    private static Output connection(Stage stage) throws Exception {
        return stage.mqadmin("consumerConnection -g GROUP").keep("^(?!#|Below)").replace(CLIENT_ADDRESS, " <address> ");
    }

    private static void update(Stage stage, String arguments) throws Exception {
        stage.mqadmin("updateSubGroup -c CLUSTER -g GROUP " + arguments).keep("^create").show();
        stage.mqadmin("getConsumerConfig -g GROUP").keep("^(consumeEnable|retryMaxTimes) ").show();
    }

    private static void awaitMessages(Stage stage, String topic, int count) throws Exception {
        var queue = new MessageQueue(topic, stage.clients.brokerName, 0);
        Stage.await(count + " messages in " + topic,
            () -> stage.admin.examineTopicStats(topic).getOffsetTable().get(queue).getMaxOffset() >= count);
    }
}
