package dev.tminus.admin;

import org.apache.rocketmq.client.impl.factory.MQClientInstance;

/** The commands that make, change and delete topics. */
final class TopicCommands {
    private TopicCommands() {}

    static void lifeCycle(Stage stage) throws Exception {
        stage.mqadmin("topicRoute -t TOPIC").show();
        update(stage, "-c CLUSTER -t TOPIC -r 3 -w 2");
        stage.awaitRoute(stage.topic, 3, 6);
        stage.mqadmin("topicList").keep("^" + stage.topic).show();
        stage.mqadmin("topicRoute -t TOPIC -l").keep("^#|\\{").show();
        stage.send(0, "a");
        stage.send(0, "b");
        stage.send(1, "c");
        status(stage);

        update(stage, "-b BROKER -t TOPIC -r 4 -w 4");
        stage.awaitRoute(stage.topic, 4, 6);
        stage.send(3, "d");
        status(stage);
        var puller = new Puller(stage);
        stage.note("a pull gets " + puller.pull(0, 0, 32));
        puller.commit(0, 2);
        stage.mqadmin("topicList -c").keep(" " + stage.topic + "( |$)").show();

        // Nobody has consumed d, in the last queue.
        update(stage, "-b BROKER -t TOPIC -r 3 -w 3");
        stage.mqadmin("deleteTopic -c CLUSTER -t TOPIC").show();
        Stage.await("the route to go", () -> !stage.hasRoute(stage.topic));
        stage.mqadmin("topicList").keep("^" + stage.topic).show();
        status(stage);
        update(stage, "-c CLUSTER -t TOPIC -r 1 -w 1");
        stage.awaitRoute(stage.topic, 1, 6);
        long first = stage.send(0, "e").getQueueOffset();
        status(stage);
        stage.note("a pull gets " + puller.pull(0, first, 32));
        stage.mqadmin("topicList -c").keep(" " + stage.topic + "( |$)").show();

        update(stage, "-c CLUSTER -t TOPIC-ordered -r 1 -w 1 -o true");
        update(stage, "-c CLUSTER -t TOPIC-unread -r 1 -w 2");
        update(stage, "-c CLUSTER -t SCHEDULE_TOPIC_XXXX");
        stage.mqadmin("deleteTopic -c CLUSTER -t SCHEDULE_TOPIC_XXXX").show();
    }

    static void permissions(Stage stage) throws Exception {
        stage.createTopic(1);
        var puller = new Puller(stage);
        for (int perm : new int[] {2, 6, 4}) {
            stage.mqadmin("updateTopicPerm -c CLUSTER -t TOPIC -p %d", perm).show();
            stage.awaitRoute(stage.topic, 1, perm);
            stage.mqadmin("topicRoute -t TOPIC -l").keep("\\{").show();
            stage.note("a pull gets " + puller.pull(0, 0, 1));
            var route = stage.admin.examineTopicRouteInfo(stage.topic);
            stage.note("queues that a producer may choose: "
                + MQClientInstance.topicRouteData2TopicPublishInfo(stage.topic, route).getMessageQueueList().size());
            stage.mqadmin("sendMessage -t TOPIC -p under-%d -b %s -i 0", perm, stage.clients.brokerName)
                .keep("SEND").replace(" \\p{XDigit}{32,}$", "").show();
        }
    }

    /** The last line only repeats the command's arguments. */
    private static void update(Stage stage, String arguments) throws Exception {
        stage.mqadmin("updateTopic " + arguments).keep("^(?!TopicConfig)").show();
    }

    private static void status(Stage stage) throws Exception {
        stage.mqadmin("topicStatus -t TOPIC").keep("^(?!Topic Put TPS)").show();
    }
}
