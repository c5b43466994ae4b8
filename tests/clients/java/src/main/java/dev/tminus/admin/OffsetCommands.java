package dev.tminus.admin;

import java.util.Date;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.stats.Stats;
import org.apache.rocketmq.tools.command.stats.StatsAllSubCommand;

/** The commands that show and move a group's offsets. */
final class OffsetCommands {
    private OffsetCommands() {}

    static void progress(Stage stage) throws Exception {
        stage.createTopic(2);
        stage.send(0, "a");
        var consumed = stage.send(0, "b");
        stage.send(0, "c");
        stage.send(0, "d");
        stage.send(1, "e");
        var puller = new Puller(stage);
        stage.note("a pull gets " + puller.pull(0, 0, 3) + ", and two are committed");
        puller.commit(0, 2);

        String second = UtilAll.formatDate(new Date(consumed.getStoreTimestamp()), UtilAll.YYYY_MM_DD_HH_MM_SS);
        stage.mqadmin("consumerProgress -g GROUP -t TOPIC").keep("^(?!Consume TPS)").replace(second, "<time of b>").show();

        // Apache samples its counters every ten seconds.
        awaitCounted(stage, Stats.TOPIC_PUT_NUMS, stage.topic, 5);
        awaitCounted(stage, Stats.GROUP_GET_NUMS, stage.topic + "@" + stage.group, 2);
        stage.mqadmin("statsAll -t TOPIC").replace("\\d+\\.\\d\\d", "<rate>").show();
    }

    static void resetLive(Stage stage) throws Exception {
        stage.createTopic(1);
        stage.send(0, "a");
        var from = stage.send(0, "b");
        stage.send(0, "c");
        var member = new Member(stage, stage.group, "one", "*");
        stage.note("the consumer gets " + member.receiveThrough("c"));
        member.awaitCommitted(0, 3);

        reset(stage, "-s " + from.getStoreTimestamp());
        stage.note("the consumer gets " + member.receiveThrough("c"));
        stage.send(0, "d");
        stage.note("the consumer gets " + member.receiveThrough("d"));
    }

    static void resetOffline(Stage stage) throws Exception {
        stage.createTopic(1);
        stage.send(0, "a");
        var between = stage.send(0, "b").getStoreTimestamp() + 1;
        stage.name(between, "just after b");
        stage.send(0, "c");
        reset(stage, "-s 1");
        offsets(stage);
        stage.mqadmin("updateSubGroup -b BROKER -g GROUP").keep("^create").show();

        stage.mqadmin("resetOffsetByTime -g GROUP -t TOPIC -s now").keep("^(?!start|#)").show();
        offsets(stage);
        reset(stage, "-s 1 -b BROKER -q 0 -o 1");
        offsets(stage);
        reset(stage, "-s " + between + " -f false");
        reset(stage, "-s " + between);
        offsets(stage);
        stage.note("a new consumer gets " + new Member(stage, stage.group, "one", "*").receiveThrough("c"));
    }

    private static void reset(Stage stage, String arguments) throws Exception {
        stage.mqadmin("resetOffsetByTime -g GROUP -t TOPIC " + arguments).keep("^(?!start)").show();
    }

    private static void offsets(Stage stage) throws Exception {
        stage.mqadmin("consumerProgress -g GROUP -t TOPIC").keep("Diff Total").show();
    }

    private static void awaitCounted(Stage stage, String counter, String key, int count) throws Exception {
        Stage.await(counter, () ->
            StatsAllSubCommand.compute24HourSum(stage.admin.viewBrokerStatsData(stage.clients.broker, counter, key)) >= count);
    }
}
