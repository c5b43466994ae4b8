package dev.tminus.spring;

import static dev.tminus.spring.SpringScenarios.bean;
import static dev.tminus.spring.SpringScenarios.template;

import dev.tminus.scenarios.Delays;
import dev.tminus.scenarios.Recalls;
import dev.tminus.scenarios.Sends;
import dev.tminus.scenarios.Stage;
import dev.tminus.scenarios.Traces;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.spring.annotation.ExtRocketMQTemplateConfiguration;
import org.apache.rocketmq.spring.core.RocketMQLocalRequestCallback;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.apache.rocketmq.spring.support.RocketMQHeaders;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

/** What a RocketMQTemplate can send. */
final class Sending {
    @ExtRocketMQTemplateConfiguration(group = "spring-large", sendMessageTimeout = Stage.PATIENCE_MS,
        compressMessageBodyThreshold = Integer.MAX_VALUE)
    static final class Uncompressed extends RocketMQTemplate {}

    @ExtRocketMQTemplateConfiguration(group = "spring-namespaces", namespace = "west")
    static final class West extends RocketMQTemplate {}

    @ExtRocketMQTemplateConfiguration(group = "spring-trace", enableMsgTrace = true)
    static final class Traced extends RocketMQTemplate {}

    @ExtRocketMQTemplateConfiguration(group = "spring-requester")
    static final class Requester extends RocketMQTemplate {}

    private Sending() {}

    static void kinds(Stage stage) throws Exception {
        var inbox = bean(Listeners.Sends.class);
        String destination = stage.topic + ":paid";
        Sends.noteSend(stage, "sync", template().syncSend(destination, labelled("sync")), inbox, 1);
        var callback = new Sends.Callback();
        template().asyncSend(destination, labelled("async"), callback);
        Sends.noteSend(stage, "async", callback.await(), inbox, 1);
        Sends.noteSend(stage, "a batch", template().syncSend(destination, List.of(labelled("batch-1"), labelled("batch-2"))), inbox, 2);
        template().sendOneWay(destination, labelled("one-way"));
        Sends.noteMessage(stage, inbox.next().message());
        template().convertAndSend(destination, Map.of("item", "tea"));
        var converted = inbox.next();
        stage.note("an object arrives as %s, of type %s", converted.body(), converted.message().getProperty("contentType"));
    }

    private static Message<String> labelled(String body) {
        return MessageBuilder.withPayload(body)
            .setHeader(RocketMQHeaders.KEYS, "key-" + body).setHeader(RocketMQHeaders.FLAG, 7).setHeader("city", "杭州").build();
    }

    static void compression(Stage stage) throws Exception {
        template().syncSend(stage.topic, Sends.REPETITIVE);
        Sends.noteCompressed(stage, bean(Listeners.Compression.class).next().message());
    }

    static void large(Stage stage) throws Exception {
        byte[] body = Sends.noise(Sends.LIMIT);
        stage.note("4 MiB that compression makes larger is %s", Stage.outcome(() -> template().syncSend(stage.topic, body)));
        bean(Uncompressed.class).syncSend(stage.topic, body);
        var got = bean(Listeners.Large.class).next().message();
        stage.note("4 MiB arrives whole: %b, at offset %d", Arrays.equals(got.getBody(), body), got.getQueueOffset());
    }

    static void delays(Stage stage) throws Exception {
        var delays = new Delays(stage);
        var level = MessageBuilder.withPayload("level 2").build();
        delays.send("level 2", 2000, () -> template().syncSend(stage.topic, level, Stage.PATIENCE_MS, 2));
        delays.send("seconds", 2000, () -> template().syncSendDelayTimeSeconds(stage.topic, "seconds", 2));
        delays.send("milliseconds", 2345, () -> template().syncSendDelayTimeMills(stage.topic, "milliseconds", 2345));
        delays.send("a time", 2789, () -> template().syncSendDeliverTimeMills(stage.topic, "a time", System.currentTimeMillis() + 2789));
        delays.noteArrivals(bean(Listeners.Delays.class));
    }

    /** The template has no method for it, but its producer has. */
    static void recall(Stage stage) throws Exception {
        Recalls.play(stage, template().getProducer(), bean(Listeners.Recall.class));
    }

    static void namespaces(Stage stage) throws Exception {
        template().syncSend(stage.topic, "for no namespace");
        bean(West.class).syncSend(stage.topic, "for west");
        bean(West.class).syncSend(stage.topic, "end");
        stage.note("a listener in west gets %s", bean(Listeners.West.class).untilEnd());
        stage.note("%s holds %s", "west%" + stage.topic, Stage.bodies(stage.read("west%" + stage.topic, 2)));
    }

    static void trace(Stage stage) throws Exception {
        Traces.note(stage, bean(Traced.class).syncSend(stage.topic, "traced"));
    }

    /** Only the form with a callback and a key works: in the others, client 5.3.2 stops waiting once it has sent. */
    static void requestReply(Stage stage) throws Exception {
        var reply = new CompletableFuture<String>();
        bean(Requester.class).sendAndReceive(stage.topic + ":request", "ping", new RocketMQLocalRequestCallback<String>() {
            @Override
            public void onSuccess(String body) {
                reply.complete(body);
            }

            @Override
            public void onException(Throwable e) {
                reply.completeExceptionally(e);
            }
        }, "key", Stage.PATIENCE_MS);
        stage.note("%s comes back", reply.get(Stage.PATIENCE_MS, TimeUnit.MILLISECONDS));
    }
}
