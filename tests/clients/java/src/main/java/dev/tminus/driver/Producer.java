package dev.tminus.driver;

import com.alibaba.fastjson2.JSONObject;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;

/** A DefaultMQProducer. */
final class Producer {
    private static final int LOAD_THREADS = 8;

    private final DefaultMQProducer producer = new DefaultMQProducer("driver", Driver.signer());
    private final List<Thread> load = new ArrayList<>();
    private final List<String> loadErrors = new CopyOnWriteArrayList<>();

    Producer(String nameServer) throws Exception {
        producer.setNamesrvAddr(nameServer);
        // A retried send may be stored twice, and the tests count messages.
        producer.setRetryTimesWhenSendFailed(0);
        producer.setSendMsgTimeout(Driver.TIMEOUT_MS);
        producer.setMqClientApiTimeout(Driver.TIMEOUT_MS);
        producer.start();
    }

    /** Sends "bodies" to "topic" one by one, with an optional "level", "tag", "key" and "paddingBytes". */
    List<Object> send(JSONObject command) throws Exception {
        var sent = new ArrayList<Object>();
        for (String body : command.getList("bodies", String.class)) {
            sent.add(sendOne(command, body));
        }
        return sent;
    }

    /** Sends the numbers below "count" from several threads, over "spreadMs" or longer. */
    boolean startLoad(JSONObject command) {
        var next = new AtomicInteger();
        long start = System.currentTimeMillis();
        int count = command.getIntValue("count");
        long spreadMs = command.getLongValue("spreadMs");
        Runnable sendUntilRefused = () -> {
            try {
                for (int number; (number = next.getAndIncrement()) < count; ) {
                    Thread.sleep(Math.max(0, start + spreadMs * number / count - System.currentTimeMillis()));
                    Driver.emit("acked", sendOne(command, Integer.toString(number)));
                }
            } catch (Exception e) {
                loadErrors.add(e + "; caused by " + e.getCause());
            }
        };
        loadErrors.clear();
        for (int i = 0; i < LOAD_THREADS; i++) {
            var thread = new Thread(sendUntilRefused);
            load.add(thread);
            thread.start();
        }
        return true;
    }

    /** Returns the errors that ended the load's threads early. */
    List<String> awaitLoad() throws InterruptedException {
        for (Thread thread : load) {
            thread.join();
        }
        load.clear();
        return loadErrors;
    }

    private Map<String, Object> sendOne(JSONObject command, String body) throws Exception {
        // Random padding follows the first line, so that the client cannot compress it away.
        byte[] line = (body + "\n").getBytes(StandardCharsets.UTF_8);
        byte[] bytes = new byte[line.length + command.getIntValue("paddingBytes")];
        ThreadLocalRandom.current().nextBytes(bytes);
        System.arraycopy(line, 0, bytes, 0, line.length);
        var message = new Message(command.getString("topic"), command.getString("tag"), command.getString("key"), bytes);
        if (command.getIntValue("level") > 0) {
            message.setDelayTimeLevel(command.getIntValue("level"));
        }
        long sentAt = System.currentTimeMillis();
        SendResult result = producer.send(message);
        if (result.getSendStatus() != SendStatus.SEND_OK) {
            throw new IllegalStateException(result.toString());
        }
        long ackedAt = System.currentTimeMillis();
        return Map.of("body", body, "id", result.getOffsetMsgId(), "sentAt", sentAt, "ackedAt", ackedAt);
    }
}
