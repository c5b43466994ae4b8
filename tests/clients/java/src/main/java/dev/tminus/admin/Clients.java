package dev.tminus.admin;

import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.remoting.protocol.route.BrokerData;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The clients that all scenarios share, to make facts for mqadmin to report and to wait for them. */
final class Clients {
    static final int PATIENCE_MS = 60_000;

    final String nameServer;
    final DefaultMQAdminExt admin = new DefaultMQAdminExt(PATIENCE_MS);
    final DefaultMQProducer producer = new DefaultMQProducer("admin-producers");
    final String cluster;
    final String brokerName;
    final String broker;

    Clients(String nameServer) throws Exception {
        this.nameServer = nameServer;
        connect(admin, "admin-shared").start();
        producer.setSendMsgTimeout(PATIENCE_MS);
        connect(producer, "admin-shared").start();
        Stage.await("a broker", () -> !admin.examineBrokerClusterInfo().getBrokerAddrTable().isEmpty());
        BrokerData data = admin.examineBrokerClusterInfo().getBrokerAddrTable().values().iterator().next();
        cluster = data.getCluster();
        brokerName = data.getBrokerName();
        broker = data.getBrokerAddrs().get(MixAll.MASTER_ID);
    }

    /** Clients of one name share a connection, and the name is the end of their client id. */
    <C extends ClientConfig> C connect(C client, String name) {
        client.setNamesrvAddr(nameServer);
        client.setInstanceName(name);
        client.setMqClientApiTimeout(PATIENCE_MS);
        client.setPollNameServerInterval(1000);
        client.setHeartbeatBrokerInterval(1000);
        instanceOf(client).getMQAdminImpl().setTimeoutMillis(PATIENCE_MS);
        return client;
    }

    static MQClientInstance instanceOf(ClientConfig client) {
        return MQClientManager.getInstance().getOrCreateMQClientInstance(client);
    }
}
