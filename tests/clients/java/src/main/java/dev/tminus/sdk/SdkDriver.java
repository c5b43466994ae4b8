package dev.tminus.sdk;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONObject;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeSet;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.PushConsumer;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** Lets a test drive the stock Java SDK for gRPC. tests/clients/src/sdk.rs describes the commands. */
public final class SdkDriver {
    private record Held(SimpleConsumer consumer, MessageView view) {}

    private final ClientServiceProvider sdk = ClientServiceProvider.loadService();
    private final ClientConfiguration config;
    private final Map<String, Producer> producers = new HashMap<>();
    private final Map<String, SimpleConsumer> simple = new HashMap<>();
    private final Map<String, PushConsumer> pushing = new HashMap<>();
    private final List<Held> views = new ArrayList<>();

    /** TLS is on, as it is by default. */
    private SdkDriver(String endpoint) {
        var builder = ClientConfiguration.newBuilder().setEndpoints(endpoint).setRequestTimeout(Duration.ofSeconds(30));
        if (System.getenv("ACCESS_KEY") != null) {
            builder.setCredentialProvider(new StaticSessionCredentialsProvider(System.getenv("ACCESS_KEY"), System.getenv("SECRET_KEY")));
        }
        config = builder.setNamespace(System.getenv().getOrDefault("NAMESPACE", "")).build();
    }

    public static void main(String[] args) throws IOException {
        var driver = new SdkDriver(args[0]);
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            try {
                emit("reply", driver.run(JSON.parseObject(line)));
            } catch (Exception e) {
                String causes = e.toString();
                for (Throwable cause = e.getCause(); cause != null; cause = cause.getCause()) {
                    causes += "; " + cause;
                }
                emit("error", causes);
            }
        }
        // The SDK's threads would keep the process alive.
        Runtime.getRuntime().halt(0);
    }

    private Object run(JSONObject command) throws ClientException, IOException {
        String topic = command.getString("topic");
        String group = command.getString("group");
        Held held = command.containsKey("ref") ? views.get(command.getIntValue("ref")) : null;
        switch (command.getString("do")) {
            case "send" -> {
                return send(command);
            }
            case "recall" -> {
                return producer(topic).recallMessage(topic, command.getString("handle")).getMessageId().toString();
            }
            case "receive" -> {
                return receive(group, command);
            }
            case "ack" -> held.consumer.ack(held.view);
            case "change" -> held.consumer.changeInvisibleDuration(held.view, Duration.ofMillis(command.getLongValue("ms")));
            case "push" -> pushing.put(group, sdk.newPushConsumerBuilder().setClientConfiguration(config).setConsumerGroup(group)
                .setSubscriptionExpressions(subscription(command)).setMessageListener(SdkDriver::consume).build());
            case "lite" -> sdk.newLitePushConsumerBuilder().setClientConfiguration(config).setConsumerGroup(group)
                .bindTopic(topic).setMessageListener(SdkDriver::consume).build().subscribeLite("cart");
            case "stop" -> pushing.remove(group).close();
            default -> throw new IllegalArgumentException("unknown command " + command);
        }
        return true;
    }

    private Producer producer(String topic) throws ClientException {
        if (!producers.containsKey(topic)) {
            producers.put(topic, sdk.newProducerBuilder().setClientConfiguration(config).setTopics(topic)
                .setTransactionChecker(view -> body(view).startsWith("yes") ? TransactionResolution.COMMIT : TransactionResolution.ROLLBACK)
                .build());
        }
        return producers.get(topic);
    }

    private Object send(JSONObject command) throws ClientException {
        var message = sdk.newMessageBuilder().setTopic(command.getString("topic")).setBody(command.getString("body").getBytes(UTF_8));
        command.forEach((name, value) -> {
            switch (name) {
                case "tag" -> message.setTag(value.toString());
                case "keys" -> message.setKeys(command.getList(name, String.class).toArray(String[]::new));
                case "properties" -> command.getJSONObject(name).forEach((key, text) -> message.addProperty(key, text.toString()));
                case "dueMs" -> message.setDeliveryTimestamp(command.getLongValue(name));
                case "group" -> message.setMessageGroup(value.toString());
                default -> { }
            }
        });
        Producer sender = producer(command.getString("topic"));
        String end = command.getString("transaction");
        var transaction = end == null ? null : sender.beginTransaction();
        var receipt = end == null ? sender.send(message.build()) : sender.send(message.build(), transaction);
        if ("commit".equals(end)) {
            transaction.commit();
        } else if ("rollback".equals(end)) {
            transaction.rollback();
        }
        return Map.of("id", receipt.getMessageId().toString(), "handle", receipt.getRecallHandle());
    }

    private Object receive(String group, JSONObject command) throws ClientException {
        if (!simple.containsKey(group)) {
            simple.put(group, sdk.newSimpleConsumerBuilder().setClientConfiguration(config).setConsumerGroup(group)
                .setSubscriptionExpressions(subscription(command)).setAwaitDuration(Duration.ofSeconds(1)).build());
        }
        var found = new ArrayList<Object>();
        for (MessageView view : simple.get(group).receive(command.getIntValue("count"), Duration.ofMillis(command.getLongValue("invisibleMs")))) {
            found.add(describe(view).fluentPut("ref", views.size()));
            views.add(new Held(simple.get(group), view));
        }
        return found;
    }

    private static Map<String, FilterExpression> subscription(JSONObject command) {
        var kind = command.getBooleanValue("sql") ? FilterExpressionType.SQL92 : FilterExpressionType.TAG;
        return Map.of(command.getString("topic"), new FilterExpression(command.getOrDefault("filter", "*").toString(), kind));
    }

    private static ConsumeResult consume(MessageView view) {
        emit("received", describe(view));
        return body(view).startsWith("fail") ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
    }

    private static String body(MessageView view) {
        return UTF_8.decode(view.getBody()).toString();
    }

    private static JSONObject describe(MessageView view) {
        return JSONObject.of("id", view.getMessageId().toString(), "topic", view.getTopic(), "body", body(view))
            .fluentPut("tag", view.getTag().orElse(null))
            .fluentPut("keys", new TreeSet<>(view.getKeys()))
            .fluentPut("properties", view.getProperties())
            .fluentPut("group", view.getMessageGroup().orElse(null))
            .fluentPut("attempt", view.getDeliveryAttempt())
            .fluentPut("dueMs", view.getDeliveryTimestamp().orElse(null));
    }

    private static void emit(String kind, Object value) {
        System.out.println(JSON.toJSONString(Map.of(kind, value)));
    }
}
