package dev.tminus.admin;

import static dev.tminus.admin.Clients.PATIENCE_MS;

import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RequestCode;
import org.apache.rocketmq.remoting.protocol.body.SubscriptionGroupWrapper;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The calls behind rocketmq-dashboard's pages. Like it, they use the VIP port, two below the broker's. */
final class DashboardPages {
    private final Stage stage;
    private final String broker;
    private final DefaultMQAdminExt admin = new DefaultMQAdminExt(PATIENCE_MS);

    private DashboardPages(Stage stage) throws Exception {
        this.stage = stage;
        broker = stage.clients.broker;
        admin.setVipChannelEnabled(true);
        stage.clients.connect(admin, stage.topic).start();
    }

    static void visit(Stage stage) throws Exception {
        var pages = new DashboardPages(stage);
        pages.cluster();
        pages.topics();
        pages.groups();
        pages.messages();
        pages.deletion();
    }

    private void cluster() throws Exception {
        Map<String, String> stats = admin.fetchBrokerRuntimeStats(broker).getTable();
        for (String rates : List.of("putTps", "getTransferredTps", "getTotalTps")) {
            boolean sound = Arrays.stream(stats.get(rates).split(" ")).allMatch(rate -> new BigDecimal(rate).signum() >= 0);
            stage.note("cluster: " + rates + " holds rates: " + sound);
        }
        stage.note("cluster: the configuration is of " + admin.getBrokerConfig(broker).getProperty("brokerName"));
    }

    private void topics() throws Exception {
        for (String type : List.of("NORMAL", "DELAY")) {
            var config = new TopicConfig(stage.topic, 1, 1, 6);
            config.setAttributes(Map.of("+message.type", type));
            admin.createAndUpdateTopicConfig(broker, config);
            stage.note("topic: saved as " + type + ", the editor shows " + describe(admin.examineTopicConfig(broker, stage.topic)));
        }
        admin.createAndUpdateTopicConfig(broker, new TopicConfig(stage.topic, 2, 2, 6));
        stage.awaitRoute(stage.topic, 2, 6);
        var all = admin.getAllTopicConfig(broker, PATIENCE_MS).getTopicConfigTable();
        stage.note("topic: saved without a type, the list shows " + describe(all.get(stage.topic)));

        Set<String> system = Clients.instanceOf(admin).getMQClientAPIImpl().getSystemTopicList(PATIENCE_MS).getTopicList();
        stage.note("topic: marked as the system's are "
            + Stream.of(stage.topic, "RMQ_SYS_TRACE_TOPIC", "SCHEDULE_TOPIC_XXXX", "TBW102").filter(system::contains).toList());
    }

    private void groups() throws Exception {
        var config = new SubscriptionGroupConfig();
        config.setGroupName(stage.group);
        config.setConsumeMessageOrderly(true);
        config.setConsumeBroadcastEnable(false);
        config.setRetryMaxTimes(5);
        admin.createAndUpdateSubscriptionGroupConfig(broker, config);
        var listed = admin.getAllSubscriptionGroup(broker, PATIENCE_MS).getSubscriptionGroupTable();
        stage.note("consumer: the list shows " + describe(listed.get(stage.group)));
        stage.note("consumer: the editor shows " + describe(groupInEditor(stage.group)));
    }

    private void messages() throws Exception {
        stage.send(0, "a");
        var b = stage.send(0, "b");
        var c = stage.send(1, "c");
        stage.send(0, "d");
        String readers = stage.topic + "-readers";
        var member = new Member(stage, readers, "one", "*");
        member.awaitCommitted(0, 3);
        member.awaitCommitted(1, 1);
        stage.note("consumer: the editor shows a group that a client made as " + describe(groupInEditor(readers)));
        stage.note("consumer: connected are "
            + admin.examineConsumerConnectionInfo(readers, broker).getConnectionSet().stream().map(each -> each.getClientId()).toList());
        stage.note("consumer: its queues are " + admin.getConsumerRunningInfo(readers, member.id, false).getMqTable().keySet()
            .stream().filter(queue -> queue.getTopic().equals(stage.topic)).map(MessageQueue::getQueueId).sorted().toList());
        new TreeMap<>(admin.examineConsumeStats(broker, readers, null, PATIENCE_MS).getOffsetTable()).forEach((queue, at) -> {
            if (queue.getTopic().equals(stage.topic)) {
                stage.note("consumer: queue " + queue.getQueueId() + " is at " + at.getConsumerOffset() + " of "
                    + at.getBrokerOffset() + ", " + at.getLastTimestamp());
            }
        });

        stage.note("message: from b to c are " + between(stage.topic, b.getStoreTimestamp(), c.getStoreTimestamp()));
        MessageExt found = byId(stage.topic, b.getMsgId());
        stage.note("message: " + b.getMsgId() + " finds " + Stage.body(found) + ", " + admin.messageTrackDetail(found));

        String deadLetters = MixAll.getDLQTopic(readers);
        Clients.instanceOf(admin).getMQClientAPIImpl()
            .consumerSendMessageBack(broker, stage.clients.brokerName, b, readers, -1, PATIENCE_MS, 16);
        Stage.await("the dead letter", () -> byId(deadLetters, b.getMsgId()) != null);
        stage.note("dead letters: " + between(deadLetters, 0, System.currentTimeMillis()));
        member.forget();
        var result = admin.consumeMessageDirectly(readers, member.id, deadLetters, b.getMsgId());
        stage.note("dead letters: resending gives " + result.getConsumeResult() + " and the consumer gets " + member.receiveThrough("b"));
        member.stop();
        stage.note("message: with the consumer gone, " + admin.messageTrackDetail(found).stream().map(track -> track.getTrackType()).toList());
    }

    private void deletion() throws Exception {
        admin.deleteSubscriptionGroup(broker, stage.group, true);
        for (String topic : List.of(MixAll.getRetryTopic(stage.group), MixAll.getDLQTopic(stage.group), stage.topic)) {
            admin.deleteTopicInBroker(Set.of(broker), topic);
            admin.deleteTopicInNameServer(Set.of(stage.clients.nameServer), topic);
        }
        stage.note("deleted: the group is " + groupInEditor(stage.group) + " and the topic is "
            + admin.getAllTopicConfig(broker, PATIENCE_MS).getTopicConfigTable().get(stage.topic));
    }

    /** The dashboard builds this request itself, with no fields. */
    private SubscriptionGroupConfig groupInEditor(String group) throws Exception {
        var request = RemotingCommand.createRequestCommand(RequestCode.GET_ALL_SUBSCRIPTIONGROUP_CONFIG, null);
        var answer = Clients.instanceOf(admin).getMQClientAPIImpl().getRemotingClient().invokeSync(broker, request, PATIENCE_MS);
        return SubscriptionGroupWrapper.decode(answer.getBody(), SubscriptionGroupWrapper.class).getSubscriptionGroupTable().get(group);
    }

    private MessageExt byId(String topic, String id) throws Exception {
        return Clients.instanceOf(admin).getMQAdminImpl().queryMessageByUniqKey(stage.clients.cluster, topic, id, 0, Long.MAX_VALUE);
    }

    /** The dashboard reads up to and including the offset that it finds for the end, then filters by time. */
    @SuppressWarnings("deprecation")
    private List<String> between(String topic, long begin, long end) throws Exception {
        var consumer = new DefaultMQPullConsumer(MixAll.TOOLS_CONSUMER_GROUP);
        consumer.setVipChannelEnabled(true);
        consumer.setConsumerPullTimeoutMillis(PATIENCE_MS);
        stage.clients.connect(consumer, stage.topic).start();
        var bodies = new ArrayList<String>();
        for (MessageQueue queue : consumer.fetchSubscribeMessageQueues(topic)) {
            long first = consumer.searchOffset(queue, begin);
            int count = (int) (consumer.searchOffset(queue, end) - first + 1);
            consumer.pull(queue, "*", first, count).getMsgFoundList().stream()
                .filter(message -> message.getStoreTimestamp() <= end).forEach(message -> bodies.add(Stage.body(message)));
        }
        consumer.shutdown();
        return bodies.stream().sorted().toList();
    }

    private static String describe(TopicConfig config) {
        return config.getReadQueueNums() + " read and " + config.getWriteQueueNums() + " write queues, perm "
            + config.getPerm() + ", " + config.getAttributes();
    }

    private static String describe(SubscriptionGroupConfig config) {
        return "orderly " + config.isConsumeMessageOrderly() + ", broadcast " + config.isConsumeBroadcastEnable()
            + ", " + config.getRetryMaxTimes() + " retries";
    }
}
