package dev.tminus.admin;

import java.util.List;

/** The figures about a whole broker's groups and producers, which mqadmin prints and rocketmq-exporter collects. */
final class ExporterFigures {
    private static final String BODY = "x".repeat(1000);

    private ExporterFigures() {}

    static void collect(Stage stage) throws Exception {
        stage.createTopic(1);
        var failed = stage.send(0, BODY);
        stage.send(0, BODY);
        stage.send(0, BODY);
        var puller = new Puller(stage);
        puller.pull(0, 0, 2);
        puller.sendBack(failed, 16);
        puller.commit(0, 2);
        puller.stop();

        stage.mqadmin("brokerConsumeStats -b BROKER").keep("^#|^" + stage.topic + " ").replace("\\d{4}-.*", "<time>").show();
        var producer = stage.clients.producer;
        stage.name(producer.buildMQClientId(), "the producer");
        Stage.await("a heartbeat", () -> stage.admin.getAllProducerInfo(stage.clients.broker).getData().containsKey(producer.getProducerGroup()));
        stage.mqadmin("producer -b BROKER").keep("\\(" + producer.getProducerGroup() + "\\)")
            .replace("(?<=remoteIP=)/?127\\.0\\.0\\.1:\\d+", "<address>").replace("(?<=lastUpdateTimestamp=)\\d{13}$", "<time>").show();

        String ofGroup = stage.topic + "@" + stage.group;
        for (var figure : List.of(List.of("TOPIC_PUT_SIZE", stage.topic), List.of("GROUP_GET_SIZE", ofGroup), List.of("SNDBCK_PUT_NUMS", ofGroup))) {
            // Apache samples its figures every 10 s.
            Stage.await(figure.get(0), () -> lastMinute(stage, figure) > 0);
            long sum = lastMinute(stage, figure);
            stage.note(figure.get(0) + " is " + (sum > 2 * BODY.length() && sum < 5 * BODY.length() ? "a little over the bodies' size" : sum));
        }
    }

    private static long lastMinute(Stage stage, List<String> figure) throws Exception {
        return stage.admin.viewBrokerStatsData(stage.clients.broker, figure.get(0), figure.get(1)).getStatsMinute().getSum();
    }
}
