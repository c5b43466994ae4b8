package dev.tminus.admin;

import java.nio.file.Files;
import java.nio.file.Path;

/** The commands that set how a group consumes, and those that set many topics or groups from a file. */
final class SettingCommands {
    private SettingCommands() {}

    static void group(Stage stage) throws Exception {
        stage.createTopic(1);
        for (String policy : new String[] {
            "{\"type\":\"CUSTOMIZED\",\"customizedRetryPolicy\":{\"next\":[1000,5000,60000]}}",
            "{\"type\":\"EXPONENTIAL\",\"exponentialRetryPolicy\":{\"initial\":2000,\"max\":90000,\"multiplier\":3}}"}) {
            stage.mqadmin("updateSubGroup -b BROKER -g GROUP -o true -p %s", policy).keep("^create").show();
            stage.mqadmin("getConsumerConfig -g GROUP").keep("^(consumeMessageOrderly|groupRetryPolicy) ").show();
        }
        stage.mqadmin("updateSubGroup -b BROKER -g GROUP --attributes +lite.bind.topic=TOPIC").keep("^create").show();
        stage.mqadmin("setConsumeMode -b BROKER -t TOPIC -g GROUP -m POP -q 8").show();
        stage.mqadmin("setConsumeMode -b BROKER -t TOPIC-absent -g GROUP -m POP").show();
    }

    static void lists(Stage stage) throws Exception {
        update(stage, "updateTopicList", """
            [{"topicName": "NAME", "readQueueNums": 2, "writeQueueNums": 2},
             {"topicName": "NAME-delayed", "readQueueNums": 1, "writeQueueNums": 1, "attributes": {"+message.type": "DELAY"}}]""");
        stage.awaitRoute(stage.topic, 2, 6);
        stage.note("the second topic's type is "
            + stage.admin.examineTopicConfig(stage.clients.broker, stage.topic + "-delayed").getTopicMessageType());
        stage.mqadmin("updateTopic -b BROKER -t TOPIC-mixed -a +message.type=MIXED").keep("^create").show();
        update(stage, "updateSubGroupList", """
            [{"groupName": "NAME-group", "retryMaxTimes": 3}, {"groupName": "NAME-paused", "consumeEnable": false}]""");
        for (String group : new String[] {"GROUP", "TOPIC-paused"}) {
            stage.mqadmin("getConsumerConfig -g " + group).keep("^(consumeEnable|retryMaxTimes) ").show();
        }
    }

    private static void update(Stage stage, String command, String list) throws Exception {
        Path file = Files.writeString(Path.of(System.getProperty("user.home"), command + ".json"), list.replace("NAME", stage.topic));
        stage.name(file, "file");
        stage.mqadmin(command + " -b BROKER -f %s", file).show();
    }
}
