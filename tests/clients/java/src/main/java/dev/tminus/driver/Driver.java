package dev.tminus.driver;

import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONObject;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/**
 * Lets a test drive the stock clients. Each line of standard input is a JSON command, answered by
 * one line that holds "reply" or "error". Lines that hold "received" or "acked" may come at any
 * time. The driver judges nothing, and ends with its input.
 */
public final class Driver {
    /**
     * The clients' own 3 s can pass while a JVM warms up on a busy machine. This is also longer than
     * the broker waits for a consumer, so that such a timeout is the broker's.
     */
    static final int TIMEOUT_MS = 30_000;

    private final Producer producer;
    private final Traffic traffic;
    private final Timers timers;
    private final Consumers consumers;
    private final Admin admin;

    private Driver(String nameServer) throws Exception {
        producer = new Producer(nameServer);
        traffic = new Traffic(nameServer);
        timers = new Timers(nameServer);
        consumers = new Consumers(nameServer);
        admin = new Admin(nameServer);
    }

    public static void main(String[] args) {
        try (var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))) {
            var driver = new Driver(args[0]);
            for (String line; (line = input.readLine()) != null; ) {
                try {
                    emit("reply", driver.run(JSON.parseObject(line)));
                } catch (Exception e) {
                    emit("error", e + (e.getCause() == null ? "" : "; caused by " + e.getCause()));
                }
            }
        } catch (Exception e) {
            e.printStackTrace();
            emit("error", e.toString());
            Runtime.getRuntime().halt(1);
        }
        // The clients' threads would keep the process alive.
        Runtime.getRuntime().halt(0);
    }

    private Object run(JSONObject command) throws Exception {
        return switch (command.getString("do")) {
            case "encoding" -> RemotingCommand.getSerializeTypeConfigInThisServer().name();
            case "send" -> producer.send(command);
            case "startLoad" -> producer.startLoad(command);
            case "awaitLoad" -> producer.awaitLoad();
            case "startTraffic" -> traffic.start(command);
            case "trafficFailures" -> traffic.failures();
            case "stopTraffic" -> traffic.stop();
            case "sendTimed" -> timers.send(command);
            case "resend" -> timers.resend(command);
            case "recall" -> timers.recall(command);
            case "consume" -> consumers.start(command);
            case "stop" -> consumers.stop(command);
            case "assigned" -> consumers.assigned(command);
            case "queues" -> admin.queues(command);
            case "committed" -> admin.committed(command);
            case "members" -> admin.members(command);
            case "consumeDirectly" -> admin.consumeDirectly(command);
            default -> throw new IllegalArgumentException("unknown command " + command);
        };
    }

    /** Signs as the user in the system properties "accessKey" and "secretKey", if there is one. */
    static RPCHook signer() {
        String name = System.getProperty("accessKey");
        return name == null ? null : new AclClientRPCHook(new SessionCredentials(name, System.getProperty("secretKey")));
    }

    static void emit(String kind, Object value) {
        System.out.println(JSON.toJSONString(Map.of(kind, value)));
    }
}
