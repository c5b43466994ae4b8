package dev.tminus.driver;

import static dev.tminus.driver.Driver.TIMEOUT_MS;

import com.alibaba.fastjson2.JSONObject;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.header.QueryConsumerOffsetRequestHeader;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** A DefaultMQAdminExt. */
final class Admin {
    private final DefaultMQAdminExt admin = new DefaultMQAdminExt(Driver.signer(), TIMEOUT_MS);
    private final MQClientAPIImpl requests;

    Admin(String nameServer) throws Exception {
        admin.setNamesrvAddr(nameServer);
        admin.setMqClientApiTimeout(TIMEOUT_MS);
        admin.start();
        requests = MQClientManager.getInstance().getOrCreateMQClientInstance(admin).getMQClientAPIImpl();
    }

    /** The first and next offset of each queue of "topic". */
    List<Object> queues(JSONObject command) throws Exception {
        var bounds = new ArrayList<Object>();
        for (MessageQueue queue : queuesOf(command)) {
            bounds.add(Map.of("start", admin.minOffset(queue), "end", admin.maxOffset(queue)));
        }
        return bounds;
    }

    /** The sum of the offsets that "group" has committed on "topic". */
    long committed(JSONObject command) throws Exception {
        long sum = 0;
        for (MessageQueue queue : queuesOf(command)) {
            var query = new QueryConsumerOffsetRequestHeader();
            query.setConsumerGroup(command.getString("group"));
            query.setTopic(queue.getTopic());
            query.setQueueId(queue.getQueueId());
            sum += requests.queryConsumerOffset(brokerOf(command), query, TIMEOUT_MS);
        }
        return sum;
    }

    List<String> members(JSONObject command) throws Exception {
        return requests.getConsumerIdListByGroup(brokerOf(command), command.getString("group"), TIMEOUT_MS);
    }

    /**
     * Hands message "id" to "client" of "group". The tool looks the message up first, which hides
     * the broker's answer to a bad id; "skipLookUp" sends only its second request.
     */
    String consumeDirectly(JSONObject command) throws Exception {
        String group = command.getString("group");
        String client = command.getString("client");
        String topic = command.getString("topic");
        String id = command.getString("id");
        var result = command.getBooleanValue("skipLookUp")
            ? requests.consumeMessageDirectly(brokerOf(command), group, client, topic, id, TIMEOUT_MS)
            : admin.consumeMessageDirectly(group, client, topic, id);
        return result.getConsumeResult().name();
    }

    private List<MessageQueue> queuesOf(JSONObject command) throws Exception {
        String topic = command.getString("topic");
        var queues = new ArrayList<MessageQueue>();
        for (var data : admin.examineTopicRouteInfo(topic).getQueueDatas()) {
            for (int id = 0; id < data.getReadQueueNums(); id++) {
                queues.add(new MessageQueue(topic, data.getBrokerName(), id));
            }
        }
        return queues;
    }

    private String brokerOf(JSONObject command) throws Exception {
        return admin.examineTopicRouteInfo(command.getString("topic")).getBrokerDatas().get(0).selectBrokerAddr();
    }
}
