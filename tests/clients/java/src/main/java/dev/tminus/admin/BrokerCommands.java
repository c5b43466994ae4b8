package dev.tminus.admin;

import java.util.Arrays;

/** The commands about a whole broker. Other programs use it too, so its totals have only lower bounds. */
final class BrokerCommands {
    private BrokerCommands() {}

    static void status(Stage stage) throws Exception {
        stage.createTopic(1);
        Output before = stage.mqadmin("brokerStatus -b BROKER");
        stage.send(0, "a");
        stage.send(0, "b");
        var last = stage.send(0, "c");
        var puller = new Puller(stage);
        stage.note("a pull gets " + puller.pull(0, 0, 32));
        puller.commit(0, 3);

        Output after = stage.mqadmin("brokerStatus -b BROKER");
        after.keep("^brokerActive").show();
        for (String total : new String[] {"msgPutTotalTodayNow", "msgGetTotalTodayNow"}) {
            stage.note(total + " rose by 3 or more: " + (number(after, total) - number(before, total) >= 3));
        }
        stage.note("commitLogMaxOffset is past c: " + (number(after, "commitLogMaxOffset") > last.getCommitLogOffset()));
        double age = last.getStoreTimestamp() - number(after, "earliestMessageTimeStamp");
        stage.note("earliestMessageTimeStamp is in the hour before c: " + (age > 0 && age < 3_600_000));
        double used = number(after, "commitLogDiskRatio");
        stage.note("commitLogDiskRatio is a fraction: " + (used >= 0 && used <= 1));
        stage.mqadmin("brokerStatus -c CLUSTER").keep("brokerActive").show();

        stage.mqadmin("clusterList").replace("(?<= (V|Tminus_).{0,200})\\d[\\d._]*", "N").show();
        // In and out yesterday, then in and out today. Midnight may fall between them.
        long[] counts = Arrays.stream(stage.mqadmin("clusterList -m")
            .after(stage.clients.cluster + " " + stage.clients.brokerName).split(" ")).mapToLong(Long::parseLong).toArray();
        stage.note("clusterList -m counts 3 or more in and out: " + (counts[0] + counts[2] >= 3 && counts[1] + counts[3] >= 3));
    }

    static void config(Stage stage) throws Exception {
        String port = stage.clients.broker.replaceFirst(".*:", "");
        stage.mqadmin("getBrokerConfig -c CLUSTER")
            .keep("^(=|(broker(Cluster)?Name|listenPort|messageDelayLevel|autoCreate(TopicEnable|SubscriptionGroup)) )")
            .replace("= " + port + "$", "= <the broker's port>").sorted().show();
        // The value that it has already, since other programs use this broker.
        Output update = stage.mqadmin("updateBrokerConfig -b BROKER -k autoCreateTopicEnable -v true");
        update.show();
        update.lines().stream().filter(line -> line.startsWith(Output.FAILS))
            .forEach(line -> stage.note("the refusal points to the resource: " + line.contains("resource")));
    }

    private static double number(Output status, String key) {
        return Double.parseDouble(status.after(key + " :"));
    }
}
